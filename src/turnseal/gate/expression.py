"""A CEL expression from the policy."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from turnseal.settings import nearest

VARIABLES = ("args", "principal", "facts")
_PRINCIPAL = ("id", "tenant", "roles", "claims")
_ARGUMENT = r"""\bargs(?:\.|\[["'])(\w+)(?:["']\])?[\w.]*"""


class RuleError(Exception):
    """An expression couldn't be worked out, so it neither holds nor fails."""


class Expression:
    def __init__(self, source: object) -> None:
        import cel  # slow to import, and only policies with rules need it

        if not isinstance(source, str | bool | int | float):
            raise ValueError("must be a CEL expression")
        self.source = str(source).lower() if isinstance(source, bool) else str(source).strip()
        self._program = cel.compile(self.source)
        self._variables = [name for name in self._program.variables() if name in VARIABLES]
        self.arguments = self._names(_ARGUMENT)
        self.facts = self._names(r"""\bfacts(?:\.|\[["'])(\w+)""")
        self._check_names(set(self._program.variables()))

    def compared(self) -> frozenset[str]:
        """The arguments that may be part of a limit."""
        return self.arguments if re.search("[<>]", self.source) else frozenset()

    def floored(self) -> frozenset[str]:
        """The arguments that are given a lower bound of their own."""
        return self._names(rf"{_ARGUMENT}\s*>=?\s*-?\d") | self._names(rf"\d\s*<=?\s*{_ARGUMENT}")

    def value(self, variables: Mapping[str, Any]) -> Any:
        try:
            return self._program.execute({name: variables[name] for name in self._variables})
        except KeyError as error:
            raise RuleError(f"`{self.source}` reads {error}, which is missing") from None
        except TypeError:
            raise RuleError(f"`{self.source}` was given a value of the wrong type") from None
        except Exception as error:  # the library raises many builtin kinds
            raise RuleError(f"`{self.source}` failed: {str(error)[:200]}") from None

    def holds(self, variables: Mapping[str, Any]) -> bool:
        value = self.value(variables)
        if not isinstance(value, bool):
            raise RuleError(f"`{self.source}` is neither true nor false")
        return value

    def _names(self, pattern: str) -> frozenset[str]:
        return frozenset(re.findall(pattern, self.source))

    def _check_names(self, used: set[str]) -> None:
        bound = self._names(r"\.(?:all|exists|exists_one|map|filter)\(\s*(\w+)")
        types = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type"}
        for name in used - bound - types - set(VARIABLES):
            if name.isidentifier():  # macros add variables of their own, such as @result
                raise ValueError(f"unknown name {name!r}; {nearest(name, VARIABLES)}")
        for name in self._names(r"(?<![\w.'\"])principal\.(\w+)") - set(_PRINCIPAL):
            raise ValueError(f"a principal has no {name!r}; {nearest(name, _PRINCIPAL)}")


Cel = Annotated[Expression, PlainValidator(Expression)]
