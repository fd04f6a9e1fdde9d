"""turnseal memory"""

import functools
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from turnseal.cli import options
from turnseal.cli.output import complain, say, say_json, when

if TYPE_CHECKING:
    from turnseal.guard.core import Core
    from turnseal.guard.memory import Memory
    from turnseal.identity import Principal
    from turnseal.memory import Record

_purpose = click.option("--purpose", help="Default: `memory.purpose`.")


@click.group()
def memory() -> None:
    """What is remembered about users. These need an admin's credential."""


def _scoped(command: Callable[..., "list[Record]"]) -> options.Command:
    """Give the command one user's memory, and print the records that it returns."""

    @functools.wraps(command)
    def run(core: "Core", user: "Principal", by: str, as_json: bool, **given: Any) -> None:
        from turnseal.guard.memory import Memory

        scope = given.pop("purpose"), given.pop("classification")
        show(command(Memory(core, user, *scope, writer=by), **given), as_json)

    level = click.option("--classification", help="Default: `memory.classification`.")
    return options.for_user(_purpose(level(options.as_json(run))))


def show(records: "list[Record]", as_json: bool) -> None:
    for r in records:
        if as_json:
            say_json(r)
        else:
            say(f"{r.id}  {r.kind}, {'verified' if r.verified else 'unverified'}: {r.text}")
            evidence = f", evidence {r.evidence}" * bool(r.evidence)
            say(f"  from {r.origin}, written by {r.writer}{evidence}, until {when(r.expires_at)}")


@memory.command()
@_scoped
@click.argument("query", default="")
@click.option("--tokens", type=click.IntRange(0))
def recall(memory: "Memory", query: str, tokens: int | None) -> "list[Record]":
    """List records, the most relevant first."""
    return memory.recall(query, tokens=tokens)


@memory.command()
@_scoped
@click.argument("name")
@click.argument("value")
def save_preference(memory: "Memory", name: str, value: str) -> "list[Record]":
    """Set a preference."""
    return [memory.save_preference(name, value)]


@memory.command()
@_scoped
@click.argument("text")
@click.option("--evidence", required=True, help="Where it was said.")
@click.option("--origin", type=click.Choice(["user", "document"]), default="user")
@click.option("--source", default="")
def save_claim(memory: "Memory", text: str, **provenance: Any) -> "list[Record]":
    """Keep something that was said, as an unverified claim."""
    return [memory.save_case_claim(text, **provenance)]


@memory.command()
@_scoped
@click.argument("sources", nargs=-1, required=True)
@click.option("--text", help="Your own summary. Default: have one written.")
def summarise(memory: "Memory", sources: tuple[str, ...], text: str | None) -> "list[Record]":
    """Summarise records."""
    return [memory.save_summary(text, sources=sources) if text else memory.summarise(sources)]


@memory.command()
@_scoped
@click.argument("said")
@click.option("--evidence", required=True, help="Where it was said.")
def extract(memory: "Memory", said: str, evidence: str) -> "list[Record]":
    """Have the memory model propose records from a user's words."""
    return memory.extract(said, evidence=evidence)


@memory.command()
@_scoped
@click.argument("id")
def forget(memory: "Memory", id: str) -> "list[Record]":
    """Delete a record, and the summaries that repeat it."""
    memory.forget(id)
    return []


@memory.command()
@options.for_user
@click.argument("conversation")
@options.as_json
def compact(core: "Core", user: "Principal", by: str, conversation: str, as_json: bool) -> None:
    """Summarise an owned conversation now."""
    from turnseal.guard import compaction
    from turnseal.identity import Caller

    show([compaction.now(core, Caller(user), conversation)], as_json)


@memory.command()
@options.for_user
def export(core: "Core", user: "Principal", by: str) -> None:
    """Print all that is kept about a user, as JSON."""
    from turnseal.guard import lifecycle

    say_json(lifecycle.export(core, user, by=by))


@memory.command()
@options.for_user
@click.confirmation_option(prompt="Erase this user's memory and conversations, for good?")
def erase(core: "Core", user: "Principal", by: str) -> None:
    """Erase a user, for good."""
    from turnseal.guard import lifecycle

    lifecycle.erase(core, user, by=by)
    say(f"Erased {user.id} in tenant {user.tenant}.")


@memory.command()
@click.argument("user")
@click.argument("name")
@click.argument("value", required=False)
@click.option("--version", type=int, required=True)
@click.option("--tenant", default="default", show_default=True)
@options.config
@options.store
def verify(
    user: str,
    name: str,
    value: str | None,
    version: int,
    tenant: str,
    config: Path | None,
    store: str | None,
) -> None:
    """Set a verified attribute, or with no VALUE withdraw it. It takes a source's credential."""
    from turnseal.guard.attributes import AttributeSource
    from turnseal.identity import Principal

    source = AttributeSource(options.open_core(options.load(config, store)), options.credential())
    if value is None:
        return source.invalidate(Principal(user, tenant), name, version=version)
    show(source.verify(Principal(user, tenant), name, value, version=version), as_json=False)


@memory.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--format", type=click.Choice(["jsonl", "csv", "mem0"]), required=True)
@click.option(
    "--map", "pairs", multiple=True, metavar="OURS=THEIRS", help="user, text, id, purpose"
)
@click.option("--dry-run", is_flag=True, help="Report, and store nothing.")
@_purpose
@options.as_json
@options.as_admin
def import_(
    core: "Core", tenant: str, by: str, file: IO[bytes], pairs: tuple[str, ...], **how: Any
) -> None:
    """Import free-text notes as unverified claims. Exits 2 if any row is bad."""
    from turnseal.guard.importing import import_notes

    mapping = {ours: theirs for ours, _, theirs in (pair.partition("=") for pair in pairs)}
    if len(mapping) != len(pairs) or not all(mapping.values()):
        raise click.UsageError("Give each field once, like --map user=user_id --map text=memory.")
    as_json = how.pop("as_json")
    results = import_notes(core, file, Path(file.name).name, mapping=mapping, tenant=tenant, **how)
    for result in results:
        if as_json:
            say_json(result)
        elif result.outcome == "review":
            say(f"{result.place}: looks like an entitlement, and is only a claim. {result.detail}")
        if result.outcome == "bad":
            complain(f"{file.name}, {result.place}: {result.detail}")
    counts = Counter(result.outcome for result in results)
    if not as_json:
        parts = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()) or "none"
        say(
            f"Rows read: {len(results):,}; {parts}."
            + " A dry run: nothing was stored." * how["dry_run"]
        )
    sys.exit(2 if counts["bad"] else 0)


COMMANDS = [memory]
