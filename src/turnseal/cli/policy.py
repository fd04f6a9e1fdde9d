"""turnseal init and turnseal check"""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from turnseal.cli import options
from turnseal.cli.output import say, table
from turnseal.errors import ConfigError, InvalidInput

if TYPE_CHECKING:
    from turnseal.config import Config


@click.command()
@click.argument("files", nargs=-1, type=click.File("rb"))
@click.option("--output", "-o", default="turnseal.yml", show_default=True, help="Or - to print.")
def init(files: Sequence[IO[bytes]], output: str) -> None:
    """Draft a safe policy from tool schemas (OpenAI, Anthropic or MCP) or recorded runs."""
    from turnseal.gate.draft import from_tools

    declared: list[dict[str, Any]] = []
    seen: dict[str, dict[str, None]] = {}
    for file in files:
        for name, tool, arguments in _tools(file):
            seen.setdefault(name, {}).update(dict.fromkeys(arguments))
            declared += [tool] if tool else []
    if files and not seen:
        raise InvalidInput("Found no tool schemas and no recorded tool calls.")
    text = from_tools(declared, seen)
    if output == "-":
        return click.echo(text, nl=False)
    try:
        with open(output, "x", encoding="utf-8") as target:
            target.write(text)
    except OSError as error:
        raise InvalidInput(f"{output}: {error.strerror}. Name another with --output.") from None
    say(f"Wrote {output}, with {len(seen)} tools. Review it, then run `turnseal check`.")


def _tools(file: IO[bytes]) -> Iterator[tuple[str, dict[str, Any] | None, list[str]]]:
    from turnseal.cli import rows
    from turnseal.gate import arguments

    for place, value in rows.values(file, file.name):
        try:
            if isinstance(value, dict) and "messages" in value:
                for message in rows.decode(None, value).messages:
                    for call in message.calls:
                        yield call.name, None, arguments.names(call.arguments)
            for tool in _declared(value):
                yield _checked_name(tool), tool, []
        except (InvalidInput, ValueError) as error:
            raise InvalidInput(f"{file.name}, {place}: {error}") from None


def _checked_name(tool: dict[str, Any]) -> str:
    from turnseal.gate import draft

    try:
        return draft.definition(tool)[0]
    except ValueError as error:
        raise InvalidInput(f"tool {tool['name'][:60]!r}: {error}") from None


def _declared(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, InvalidInput):
        raise value
    if not isinstance(value, dict):
        raise InvalidInput("expected a tool, a list of `tools`, or a row with `messages`.")
    if "tools" in value or "messages" in value:
        if not isinstance(tools := value.get("tools") or [], list):
            raise InvalidInput("`tools` must be a list.")
        for tool in tools:
            yield from _declared(tool)
    elif inner := value.get("function") or value.get("result"):
        yield from _declared(inner)
    elif isinstance(value.get("name"), str):
        yield value
    else:
        raise InvalidInput("a tool needs a `name`.")


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@options.config
def check(file: Path | None, config: Path | None) -> None:
    """Validate the config, print its decision table and run its `examples`.

    Exits 0 if all is well, 1 if an example fails, and 2 if the config is invalid.
    """
    from turnseal.config import DEFAULT_FILE
    from turnseal.gate.overview import notes, overview
    from turnseal.guard.recorded import Rehearsal

    settings = options.load(file or config or DEFAULT_FILE)
    headings = ("Tool", "Effect", "Environment", "Normally", "With a grant", "Frozen", "Only if")
    table(headings, [*overview(settings), ("(any other)", "", "", *["deny"] * 3, "")], lines=True)
    for note in notes(settings):
        say(f"Note: {note}")
    if settings.mode == "observe":
        say("Note: `mode: observe` is set, so none of this is enforced.")
    _check_scanners(settings)
    rehearsal, failed = Rehearsal(settings), 0
    for number, example in enumerate(settings.examples, 1):
        got = rehearsal.example(example)
        if got.decision != example.expect:
            failed += 1
            title = example.name or f"example {number} ({example.tool})"
            say(f"FAILED {title}: expected {example.expect}, got {got.decision}: {got.reason}.")
    total = len(settings.examples)
    say(f"The config is valid. {total - failed} of {total} examples pass.")
    sys.exit(int(failed > 0))


def _check_scanners(settings: "Config") -> None:
    from turnseal.scanners.build import unsupported

    if not settings.detectors:
        return say("Note: `detectors: false` is set, so nothing is scanned or masked.")
    if "PromptInjection" not in {entry.type for entry in settings.input_scanners}:
        say("Note: `input_scanners` leaves out PromptInjection, so no turn is blocked for that.")
    found = unsupported(settings, settings.scanning.model)
    for item in found:
        if not item.fatal:
            say(f"Note: {item}")
    if fatal := [str(item) for item in found if item.fatal]:
        raise ConfigError("\n".join(fatal))


COMMANDS = [init, check]
