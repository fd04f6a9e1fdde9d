"""Arithmetic with JSON's one kind of number. CEL's own refuses 2 * 9.5, and makes 5 / 2 be 2."""

import functools
import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from typing import Any

from turnseal.gate.syntax import Node

EXACT = Context(prec=5000)  # room for any JSON number, so that no sum is rounded
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "%": "mod"}


def rewritten(source: str, node: Node) -> str:
    """The expression, with a call to one of FUNCTIONS for each arithmetic operator."""
    parts = [rewritten(source, part) for part in node.parts]
    if node.kind == "binary" and node.text in _OPERATORS:
        return f"_{_OPERATORS[node.text]}({', '.join(parts)})"
    text, at = "", node.start
    for part, written in zip(node.parts, parts, strict=True):
        text, at = text + source[at : part.start] + written, part.end
    return text + source[at : node.end]


def _apply(name: str, left: Any, right: Any) -> Any:
    numbers = [Decimal(repr(side)) for side in (left, right) if type(side) in (int, float)]
    if len(numbers) < 2:
        # Text and lists join, and times add up. Python would also repeat text, and count booleans.
        if numbers or name not in ("add", "sub") or bool in (type(left), type(right)):
            raise TypeError("a value of the wrong type")
        return getattr(operator, name)(left, right)
    if name in ("truediv", "mod") and not right:
        raise ZeroDivisionError("division by zero")
    with localcontext(EXACT):
        result = getattr(operator, name)(*numbers)
    if not math.isfinite(result):
        raise OverflowError("the result is too large")
    return int(result) if result == int(result) and abs(result) < 2**63 else float(result)


FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    f"_{name}": functools.partial(_apply, name) for name in _OPERATORS.values()
}
