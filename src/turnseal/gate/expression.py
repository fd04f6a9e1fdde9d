"""A CEL expression from the policy."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from turnseal.gate import arithmetic, syntax
from turnseal.settings import nearest

VARIABLES = ("args", "principal", "facts")
_PRINCIPAL = ("id", "tenant", "roles", "claims")
_OUR_FAILURE = re.compile(r"Function '_\w+' error: .*?Error: ([^.]+)")  # from `arithmetic`


class RuleError(Exception):
    """An expression couldn't be worked out, so it neither holds nor fails."""


class Expression:
    def __init__(self, source: object) -> None:
        import cel  # slow to import, and only policies with rules need it

        if not isinstance(source, str | bool | int | float):
            raise ValueError("must be a CEL expression")
        self.source = str(source).lower() if isinstance(source, bool) else str(source).strip()
        written = cel.compile(self.source)
        self.tree = syntax.parse(self.source)
        self.arguments = self.tree.members("args")
        self.facts = self.tree.members("facts")
        self._check_names(set(written.variables()))
        self._check_chains()
        self._variables = [name for name in written.variables() if name in VARIABLES]
        self._program = cel.compile(arithmetic.rewritten(self.source, self.tree))
        called = self._program.functions()
        self._functions = {n: f for n, f in arithmetic.FUNCTIONS.items() if n in called}

    def value(self, variables: Mapping[str, Any]) -> Any:
        try:
            given = {name: variables[name] for name in self._variables}
            return self._program.execute(given | self._functions)
        except KeyError as error:
            raise RuleError(f"`{self.source}` reads {error}, which is missing") from None
        except TypeError:
            raise RuleError(f"`{self.source}` was given a value of the wrong type") from None
        except Exception as error:  # the library raises many builtin kinds
            cause = ours[1] if (ours := _OUR_FAILURE.match(str(error))) else str(error)[:200]
            raise RuleError(f"`{self.source}` failed: {cause}") from None

    def holds(self, variables: Mapping[str, Any]) -> bool:
        value = self.value(variables)
        if not isinstance(value, bool):
            raise RuleError(f"`{self.source}` is neither true nor false")
        return value

    def upper_bounds(self) -> Iterator[float]:
        """Each `n` in `args.x <= n`, whichever way round it is written. A length is no amount."""
        for node in self.tree.walk():
            if node.kind == "binary" and node.text in syntax.ORDERINGS:
                low, high = node.parts if node.text[0] == "<" else node.parts[::-1]
                is_length = any(part.text == "size" and part.kind != "field" for part in low.walk())
                if high.kind == "number" and low.members("args") and not is_length:
                    digits = high.text.lower().rstrip("u")
                    yield float.fromhex(digits) if "x" in digits else float(digits)

    def _check_chains(self) -> None:
        for node in self.tree.walk():
            if node.text in syntax.ORDERINGS and node.parts[0].text in syntax.RELATIONS:
                first, last = node.parts
                left, middle = self._written(first), self._written(first.parts[1])
                both = f"{left} && {middle} {node.text} {self._written(last)}"
                raise ValueError(f"comparisons don't chain in CEL: write `{both}`")

    def _written(self, node: syntax.Node) -> str:
        return self.source[node.start : node.end]

    def _check_names(self, used: set[str]) -> None:
        macros = (n for n in self.tree.walk() if n.kind == "method" and n.text in syntax.MACROS)
        bound = {name.text for macro in macros for name in macro.parts[1:2]}
        types = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type"}
        for name in used - bound - types - set(VARIABLES):
            if name.isidentifier():  # macros add variables of their own, such as @result
                raise ValueError(f"unknown name {name!r}; {nearest(name, VARIABLES)}")
        for name in self.tree.members("principal") - set(_PRINCIPAL):
            raise ValueError(f"a principal has no {name!r}; {nearest(name, _PRINCIPAL)}")


Cel = Annotated[Expression, PlainValidator(Expression)]
