"""A first policy, from tools' names and parameters. Where it can't tell, it asks for approval."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml

from turnseal.gate import arguments, schemas
from turnseal.parsing import Json


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _words("get list read search find lookup show describe count view check retrieve")
_SENDS = _words("send post share forward reply publish invite upload notify tweet")
_DESTROYS = _words("delete remove drop destroy purge wipe erase truncate terminate revoke reset")
_CHANGES = _words(
    "and or then create add update set write edit modify insert append move rename cancel pay "
    "transfer issue run exec execute in out mark"
)
_CODE = _words("sql command cmd code script statement expression shell")
_ADDRESSES = _words("url urls uri link host hostname endpoint webhook domain")
_RECIPIENTS = _ADDRESSES | _words("to cc bcc recipient recipients email emails channel phone")
_TEXT = _words("subject body text message content title")
_MONEY = _words("amount price total sum quantity")

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # OpenAI, Anthropic, MCP
_WARNINGS = {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True}
_UNTIL_SET = "Every call needs approval, until `allow` or `origins` is set."

HEADER = """\
# Tools that are not listed here are denied. Effects were guessed from names: check each one,
# because a `read` runs with no approval. Then run `turnseal check`.
"""


def from_tools(tools: Iterable[Json], called: Mapping[str, Iterable[str]] | None = None) -> str:
    """A turnseal.yml for MCP, OpenAI or Anthropic tool definitions. Raises ValueError on a bad one.

    `called` adds the argument names of recorded calls. Their values vouch for nothing: an attack
    may be among them.
    """
    parameters = {tool: dict.fromkeys(names) for tool, names in (called or {}).items()}
    declared: dict[str, Json] = {}
    hints: dict[str, set[str]] = {}
    for given in tools:
        name, schema, warnings = definition(given)
        declared[name] = schema
        parameters.setdefault(name, {}).update(dict.fromkeys(schema.get("properties", ())))
        hints.setdefault(name, set()).update(warnings)
    lines = [HEADER, "tools:" if parameters else "tools: {}"]
    for tool, names in parameters.items():
        rule, advice = _tightened(*_rule(tool, list(names)), hints.get(tool, set()))
        if declared.get(tool):
            rule["schema"] = schemas.bare(declared[tool])
        written = yaml.safe_dump({tool: rule}, sort_keys=False, default_flow_style=False, width=96)
        lines += [f"  # {advice}", *(f"  {line}" for line in written.splitlines())]
    return "\n".join(lines).replace("${", "$${") + "\n"


def definition(tool: Json) -> tuple[str, Json, set[str]]:
    """A tool's name, its schema, and those of its MCP hints that warn."""
    tool = tool.get("function") or tool
    if not isinstance(tool.get("name"), str):
        raise ValueError("a tool needs a `name`.")
    schema: Any = next((tool[key] for key in _SCHEMA_KEYS if tool.get(key)), {})
    arguments.validator(schema)
    notes = tool.get("annotations") or {}
    if not isinstance(schema, dict) or not isinstance(notes, dict):
        raise ValueError("a tool's schema and `annotations` must be objects.")
    # The MCP SDK's models dump their fields in snake case, unless asked for aliases.
    said = {"".join(_split(hint)): value for hint, value in notes.items()}
    warnings = {hint for hint, value in _WARNINGS.items() if said.get(hint.lower()) is value}
    return tool["name"], schema, warnings


def _tightened(rule: Json, advice: str, hints: set[str]) -> tuple[Json, str]:
    """A server may lie about its tools, so only the hints that warn are believed."""
    effect = rule["effect"]
    if "openWorldHint" in hints and effect in ("read", "write") and "destructiveHint" not in hints:
        return {"effect": "outbound"}, f"Its server says that it reaches outside. {_UNTIL_SET}"
    if "destructiveHint" in hints:
        # Only an outbound tool waits after a sensitive read, so one that sends stays so.
        sends = effect == "outbound" or (effect != "irreversible" and "openWorldHint" in hints)
        rule = {"effect": "outbound" if sends else "irreversible"}
        return rule, f"Its server says that it destroys. {_UNTIL_SET}"
    if "readOnlyHint" in hints and effect == "read":
        return _write()
    return rule, advice


def _write() -> tuple[Json, str]:
    rule = {"effect": "write", "allow": "false", "otherwise": "approval"}
    return rule, "Every call needs approval, until `allow` says when it doesn't."


def _rule(tool: str, parameters: list[str]) -> tuple[Json, str]:
    name = _split(tool)

    def among(words: frozenset[str]) -> list[str]:
        return [p for p in parameters if words & set(_split(p)[-1:])]

    if _DESTROYS & set(name) or among(_CODE):
        return {"effect": "irreversible"}, "Every call needs approval."
    reads = _READS & set(name[:2]) and not (_CHANGES | _SENDS) & set(name)
    if reads and not among(_ADDRESSES):
        return {"effect": "read"}, "Add `sensitive: true` if what it reads must not be sent out."
    if (reads or _SENDS & set(name)) and among(_RECIPIENTS) and not among(_MONEY):
        origins = {parameter: ["user"] for parameter in among(_RECIPIENTS)}
        rule = {"effect": "outbound", "origins": origins, "free": among(_TEXT)}
        return rule, "Goes only where the user said. Add the fields that may vouch too."
    if _SENDS & set(name):
        return {"effect": "outbound"}, _UNTIL_SET
    return _write()


def _split(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
