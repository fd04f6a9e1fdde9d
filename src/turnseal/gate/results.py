"""Find a named field in a tool result, which may be JSON, a Python literal or YAML."""

import ast
import re
from collections.abc import Iterator
from typing import Any

import yaml

from turnseal import limits
from turnseal.gate.values import Value, key
from turnseal.parsing import compose_yaml, load_strict_json, unique_keys

_REPR = re.compile(r"[\w.]++\(\w++=")  # of a dataclass or model
_INT_BITS = 4096  # Python refuses to print a huge integer


def parse(text: str) -> Any:
    """The result as data, or None if it has no single reading. Then no field vouches."""
    text = text.strip()
    try:
        if not text.startswith(("{", "[", "(")) and not _REPR.match(text):
            return _from_text(_unless_long(text))
        try:
            return load_strict_json(text)
        except ValueError:
            return _from_python(ast.parse(_unless_long(text), mode="eval").body)
    except (ValueError, SyntaxError, RecursionError, MemoryError, yaml.YAMLError):
        return None


def field(data: Any, path: tuple[str, ...]) -> Iterator[Value]:
    """The values at a path from the top. Lists are looked into, and `*` is any key.

    Where the path ends at an object, its keys are the values: {"ana@x.com": "rw"} names Ana.
    A step `key=value` keeps only the objects that have it, as in `status=sent.recipients`.
    """
    if isinstance(data, list | tuple | set | frozenset):
        for item in data:
            yield from field(item, path)
    elif isinstance(data, dict) and path and "=" in path[0]:
        name, _, wanted = path[0].partition("=")
        if isinstance(found := data.get(name), Value) and key(found) == wanted:
            yield from field(data, path[1:])
    elif isinstance(data, dict) and path:
        for item in data.values() if path[0] == "*" else [data.get(path[0])]:
            yield from field(item, path[1:])
    elif isinstance(data, dict):
        yield from data
    elif data is not None and not path:
        yield data


def _unless_long(text: str) -> str:
    """Each value of YAML or Python takes up to a kilobyte while it is parsed."""
    if len(text) > limits.LITERAL_CHARS:
        raise ValueError("it is too long")
    return text


def _from_text(text: str) -> Any:
    node = compose_yaml(text, aliases=0)
    # A plain value stays whole: YAML would drop the "#4" of "Room #4" as a comment.
    is_cut = isinstance(node, yaml.ScalarNode) and not node.style and node.value != text
    return text if is_cut or (text and node is None) else _from_yaml(node)


def _from_yaml(node: yaml.Node | None) -> Any:
    # Scalars stay as written, so that YAML doesn't turn an id such as 0123 into 83.
    if isinstance(node, yaml.MappingNode):
        return unique_keys((_from_yaml(name), _from_yaml(item)) for name, item in node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_from_yaml(item) for item in node.value]
    if node is None or node.tag.endswith(":null"):
        return None
    is_float = node.tag.endswith(":float") and node.value.endswith(".0")
    return node.value.removesuffix(".0") if is_float else node.value


def _from_python(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Dict):
        return unique_keys(
            zip(map(_from_python, node.keys), map(_from_python, node.values), strict=True)
        )
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_from_python(item) for item in node.elts]
    if isinstance(node, ast.Call):  # the repr of a dataclass or model
        return unique_keys((word.arg, _from_python(word.value)) for word in node.keywords)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = _from_python(node.operand)
        return -number if isinstance(number, int | float) else None
    value = node.value if isinstance(node, ast.Constant) else None
    is_huge = isinstance(value, int) and value.bit_length() > _INT_BITS
    return value if isinstance(value, Value) and not is_huge else None
