"""Options that several commands share, and what they open."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnseal.errors import Unauthenticated

if TYPE_CHECKING:
    from turnseal.config import Config
    from turnseal.guard.core import Core
    from turnseal.guard.operator import Operator
    from turnseal.store import Store

Command = Callable[..., None]
OPERATOR_KEY = "TURNSEAL_OPERATOR_KEY"
FILE = click.Path(dir_okay=False, path_type=Path)

config = click.option(
    "--config", type=click.Path(path_type=Path), help="Default: turnseal.yml, if it is here."
)
store = click.option("--store", metavar="URL", help="Overrides the config's `store`.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def load(file: Path | None, url: str | None = None) -> "Config":
    from turnseal.config import load

    return load(file, store=url)


def open_store(settings: "Config", *, create: bool = False, moved_ok: bool = False) -> "Store":
    from turnseal.store import Store

    opened = Store(settings.store, settings.key_file, create=create)
    click.get_current_context().call_on_close(opened.close)
    if not moved_ok:  # or it would go on giving yesterday's answers
        opened.check()
    return opened


def open_core(settings: "Config", *, moved_ok: bool = False) -> "Core":
    from turnseal.guard.core import Core

    core = Core(settings, open_store(settings, moved_ok=moved_ok))
    click.get_current_context().call_on_close(core.tallies.flush)
    return core


def credential() -> str:
    # Not an option, because other users of a machine can read a command line.
    if not (secret := os.environ.get(OPERATOR_KEY, "").strip()):
        raise Unauthenticated(
            f"Set {OPERATOR_KEY} to an operator credential. `turnseal credentials add NAME "
            "--operator admin` makes the first one."
        )
    return secret


def sign_in(settings: "Config", *, moved_ok: bool = False) -> "Operator":
    from turnseal.guard.operator import Operator

    secret = credential()
    return Operator(open_core(settings, moved_ok=moved_ok), secret)


def operator(command: Command) -> Command:
    """Give the command a signed-in operator as its first argument."""

    @functools.wraps(command)
    def signed_in(config: Path | None, store: str | None, **options: Any) -> None:
        command(sign_in(load(config, store)), **options)

    return config(store(signed_in))


def as_admin(command: Command) -> Command:
    """For users' own data. The command gets the core, the tenant and the admin's name."""

    @functools.wraps(command)
    def entered(operator: "Operator", tenant: str | None, **options: Any) -> None:
        action = click.get_current_context().command_path
        command(operator.core, *operator.enter(tenant, action), **options)

    tenant = click.option("--tenant", help="Default: your own, or `default` if you have all.")
    return tenant(operator(entered))


def for_user(command: Command) -> Command:
    """The same, with a USER argument, whose principal takes the tenant's place."""

    @functools.wraps(command)
    def named(core: "Core", tenant: str, by: str, user: str, **options: Any) -> None:
        from turnseal.identity import Principal

        command(core, Principal(user, tenant), by, **options)

    return click.argument("user")(as_admin(named))
