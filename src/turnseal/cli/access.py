"""turnseal credentials and turnseal keys"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnseal.cli import options
from turnseal.cli.output import say, table

if TYPE_CHECKING:
    from turnseal.guard.operator import Operator


@click.group()
def credentials() -> None:
    """Application keys and operator credentials."""


@credentials.command()
@click.argument("name")
@click.option(
    "--operator",
    "rights",
    type=click.Choice(["viewer", "approver", "admin"]),
    help="Make an operator with these rights, not an application key.",
)
@click.option(
    "--service",
    type=click.Choice(["source", "policy"]),
    help="Make one for a source of verified attributes, or for the policy service.",
)
@click.option(
    "--tenant",
    "tenants",
    multiple=True,
    help="Default: `default`. An operator may have several, or `*` for all.",
)
@click.option("--user", help="Make an agent's key, which acts only as this user.")
@click.option("--unknown-turns", type=click.Choice(["refuse", "drop", "quote"]))
@click.option("--documents", multiple=True, metavar="TAG", help="A tag around retrieved text.")
@click.option("--utility", is_flag=True, help="Make a key for titles, summaries and the like.")
@click.option("--suppress", is_flag=True, help="Let it name `scanners_suppress` in the scan API.")
@options.config
@options.store
def add(
    name: str,
    rights: Any,
    service: Any,
    tenants: tuple[str, ...],
    config: Path | None,
    store: str | None,
    **key: Any,
) -> None:
    """Print a new secret. The first operator needs no credential, and is admin of all tenants."""
    from turnseal.guard.operator import first_operator
    from turnseal.identity import DEFAULT_TENANT
    from turnseal.identity.credentials import Credential

    if sum(map(bool, (rights, service, any(key.values())))) > 1:
        raise click.UsageError("Choose --operator, --service, or an application key's options.")
    settings = options.load(config, store)
    if rights == "admin" and tenants in ((), ("*",)) and not os.environ.get(options.OPERATOR_KEY):
        return say(first_operator(options.open_store(settings, create=True), name))
    key["documents"] = key["documents"] or None
    kind: Any = "operator" if rights else service or "application"
    tenant, *also = dict.fromkeys(tenants or [DEFAULT_TENANT])
    credential = Credential(kind, name, tenant, rights or "viewer", also=tuple(also), **key)
    say(options.sign_in(settings).add_credential(credential))


@credentials.command("list")
@options.operator
def list_(operator: "Operator") -> None:
    """List credentials. Their secrets are not kept."""
    rows = [
        (c.name, c.rights if c.kind == "operator" else c.kind, ", ".join(c.tenants), c.user or "")
        for c in operator.credentials()
    ]
    table(("Name", "Kind", "Tenant", "Only as"), rows)


@credentials.command()
@click.argument("name")
@options.operator
def revoke(operator: "Operator", name: str) -> None:
    """Revoke a credential, at once."""
    operator.revoke_credential(name)
    say(f"Revoked {name}.")


@click.group()
def keys() -> None:
    """The key file."""


@keys.command()
@options.operator
def stage(operator: "Operator") -> None:
    """Add the next keys without using them, so that every machine can get them first."""
    from turnseal.guard import custody

    custody.stage_keys(operator.access)
    say("Staged. Copy the key file to every machine, then run `turnseal keys rotate`.")


@keys.command()
@options.operator
def rotate(operator: "Operator") -> None:
    """Start the staged keys, or new ones. Old seals keep working until you retire."""
    operator.rotate_keys()
    say("Rotated. Copy the key file to any other machines, and back it up again.")


@keys.command()
@options.operator
def retire(operator: "Operator") -> None:
    """Forget the old keys. Seals made with them stop working."""
    operator.rotate_keys(retire=True)
    say("Retired. Backups of the store from before the rotation need the key file of their time.")


COMMANDS = [credentials, keys]
