"""The shape of a CEL expression. The library checks and runs one, but doesn't show its tree."""

import re
from collections.abc import Iterator
from typing import NamedTuple

ORDERINGS = ("<", "<=", ">", ">=")
RELATIONS = (*ORDERINGS, "==", "!=", "in")
MACROS = ("all", "exists", "exists_one", "existsOne", "map", "filter")
_LOOSEST_FIRST = (("||",), ("&&",), RELATIONS, ("+", "-"), ("*", "/", "%"))
_TOKEN = re.compile(
    r"""//[^\n]*
    |(?P<string>[bB]?[rR](?P<raw>'{3}|"{3}|'|").*?(?P=raw)
        |[bB]?(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?P=quote))
    |(?P<number>0[xX][0-9a-fA-F]+[uU]?|(?:\d*\.)?\d+(?:[eE][-+]?\d+)?[uU]?)
    |(?P<name>\w+|`[^`]*`)
    |(?P<mark>[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE | re.DOTALL,
)


class Node(NamedTuple):
    """A string, number, name, field, index, call, method, group, list, map, or an operation."""

    kind: str
    text: str  # the literal, name or operator
    parts: tuple["Node", ...]
    start: int
    end: int

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def members(self, variable: str) -> frozenset[str]:
        """Each `x` that is read as `variable.x` or `variable["x"]`."""
        return frozenset(
            node.text if node.kind == "field" else node.parts[1].text.lstrip("rR").strip("'\"")
            for node in self.walk()
            if node.kind == "field" or (node.kind == "index" and node.parts[1].kind == "string")
            if node.parts[0][:2] == ("name", variable)
        )


def parse(source: str) -> Node:
    """The tree of an expression that the library has accepted."""
    parser = _Parser(source)
    tree = parser.choice()
    parser.expect("")
    return tree


class _Parser:
    def __init__(self, source: str) -> None:
        found = (m for m in _TOKEN.finditer(source) if m.lastgroup)
        tokens = [Node(m.lastgroup or "", m[0], (), *m.span()) for m in found]
        self._ahead = [Node("mark", "", (), len(source), len(source)), *reversed(tokens)]
        self._end = 0

    def expect(self, text: str) -> None:
        if self._take_if(text) is None:
            raise ValueError(f"{self._ahead[-1].text!r} is not supported here")

    def choice(self) -> Node:
        test = self._binary(0)
        if not self._take_if("?"):
            return test
        then = self.choice()
        self.expect(":")
        return self._node("choice", "?", test, test, then, self.choice())

    def _binary(self, level: int) -> Node:
        if level == len(_LOOSEST_FIRST):
            sign = self._take_if("!", "-")
            if sign:
                return self._node("unary", sign.text, sign, self._binary(level))
            return self._member(self._primary())
        left = self._binary(level + 1)
        while operator := self._take_if(*_LOOSEST_FIRST[level]):
            left = self._node("binary", operator.text, left, left, self._binary(level + 1))
        return left

    def _member(self, node: Node) -> Node:
        while mark := self._take_if(".", "["):
            if mark.text == "[":
                node = self._node("index", "", node, node, *self._items("]"))
                continue
            name = self._take().text.strip("`")
            if self._take_if("("):
                node = self._node("method", name, node, node, *self._items(")"))
            else:
                node = self._node("field", name, node, node)
        return node

    def _primary(self) -> Node:
        if first := self._take_if("(", "[", "{"):
            kind, close = {"(": ("group", ")"), "[": ("list", "]"), "{": ("map", "}")}[first.text]
            return self._node(kind, "", first, *self._items(close))
        first = self._take()
        if first.kind == "name" and self._take_if("("):
            return self._node("call", first.text, first, *self._items(")"))
        return first

    def _items(self, close: str) -> list[Node]:
        items = []
        while not self._take_if(close):
            items.append(self.choice())
            self._take_if(",", ":")
        return items

    def _take(self) -> Node:
        if self._ahead[-1].kind == "mark":
            raise ValueError(f"{self._ahead[-1].text!r} is not supported here")
        self._end = self._ahead[-1].end
        return self._ahead.pop()

    def _take_if(self, *texts: str) -> Node | None:
        if self._ahead[-1].text not in texts:
            return None
        self._end = self._ahead[-1].end
        return self._ahead.pop()

    def _node(self, kind: str, text: str, first: Node, *parts: Node) -> Node:
        return Node(kind, text, parts, first.start, self._end)
