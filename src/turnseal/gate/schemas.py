"""A policy's JSON Schemas. A validator ignores what it doesn't know, so a typo lifts a limit."""

import copy
import difflib
import json
import re
from collections.abc import Iterator
from typing import Any

from turnseal.parsing import Json

_BRANCHES = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = (
    *_BRANCHES,
    *("not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"),
    *("unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    "contentSchema",
)
_NAME_SCHEMAS = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
_KEYWORDS = frozenset(  # of drafts 4 to 2020-12
    {
        *_HOLD_SCHEMAS,
        *_NAME_SCHEMAS,
        *("$schema", "$id", "id", "$ref", "$anchor", "$comment", "$vocabulary", "$dynamicRef"),
        *("$dynamicAnchor", "$recursiveRef", "$recursiveAnchor", "type", "enum", "const"),
        *("multipleOf", "maximum", "exclusiveMaximum", "minimum", "exclusiveMinimum", "format"),
        *("maxLength", "minLength", "pattern", "maxItems", "minItems", "uniqueItems", "required"),
        *("maxContains", "minContains", "maxProperties", "minProperties", "dependentRequired"),
        *("contentEncoding", "contentMediaType", "title", "description", "default", "examples"),
        *("deprecated", "readOnly", "writeOnly"),
    }
)


def check_keywords(schema: Json) -> None:
    for where, _, word in _unknown(schema):
        spelt = {keyword.lower(): keyword for keyword in _KEYWORDS}
        close = difflib.get_close_matches(str(word).lower(), spelt, n=1, cutoff=0.55)
        hint = f"did you mean {spelt[close[0]]!r}? " if close else ""
        raise ValueError(
            f"unknown keyword {'.'.join((*where, str(word)))!r}; {hint}"
            "Arguments go under `properties`, and a keyword of your own starts with `x-`"
        )


def bare(schema: Json) -> Json:
    """Without the prose, which is for the model, and the keywords that check nothing."""
    schema = copy.deepcopy(schema)
    for _, part, word in list(_unknown(schema)):
        part.pop(word, None)
    for _, part in _parts(schema, ()):
        part.pop("title", None)
        part.pop("description", None)
    return schema


def at(schema: Json, path: tuple[str, ...]) -> Iterator[Json]:
    """The parts of a schema that describe the argument at a path."""
    found = list(_alternatives(schema, schema, ()))
    for step in path:
        inner = (
            part.get("items") or part.get("additionalProperties")
            if step == "*"
            else part.get("properties", {}).get(step)
            for part in found
        )
        found = [each for part in inner for each in _alternatives(part, schema, ())]
    yield from found


def _alternatives(part: Any, root: Json, followed: tuple[str, ...]) -> Iterator[Json]:
    if not isinstance(part, dict):
        return
    yield part
    for branch in (branch for word in _BRANCHES for branch in part.get(word, ())):
        yield from _alternatives(branch, root, followed)
    if (ref := part.get("$ref")) and ref not in followed:
        targets = (p for where, p in _parts(root, ()) if "/".join(("#", *where)) == ref)
        yield from _alternatives(next(targets, None), root, (*followed, ref))


def _unknown(schema: Json) -> Iterator[tuple[tuple[str, ...], Json, Any]]:
    # A `$ref` may point anywhere, as OpenAPI's do into `components`.
    refs = re.findall(r'"\$ref": "#/([^"/]*)', json.dumps(schema, default=str))
    for where, part in _parts(schema, ()):
        for word in part:
            if not (
                word in _KEYWORDS or str(word).startswith("x-") or (not where and word in refs)
            ):
                yield where, part, word


def _parts(schema: Any, where: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Json]]:
    if isinstance(schema, list):
        for number, item in enumerate(schema):
            yield from _parts(item, (*where, str(number)))
    elif isinstance(schema, dict):
        yield where, schema
        for word, value in schema.items():
            if word in _HOLD_SCHEMAS:
                yield from _parts(value, (*where, word))
            elif word in _NAME_SCHEMAS and isinstance(value, dict):
                for name, item in value.items():
                    yield from _parts(item, (*where, word, str(name)))
