"""Settings files: read strictly, with every mistake named by its line."""

import os
import re
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from turnseal import limits
from turnseal.errors import ConfigError
from turnseal.parsing import compose_yaml

_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::([^}]*))?\}")

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


def validate(kind: type[Model], data: object, source: str, root: yaml.Node | None = None) -> Model:
    try:
        return kind.model_validate(data)
    except RecursionError:
        raise ConfigError(f"{source}: an expression or schema is too long or too deep.") from None
    except ValidationError as error:
        # A list whose items are all wrong is also reported as empty, which would only confuse.
        found = [e for e in error.errors() if e["type"] != "too_short" or not e["input"]]
        problems = dict.fromkeys(_describe(e, source, root) for e in found or error.errors())
        raise ConfigError("\n".join(problems)) from None


def read(path: Path) -> tuple[Any, yaml.Node | None]:
    """The file's data, and its nodes, by which `validate` finds lines."""
    try:
        if path.stat().st_size > limits.CONFIG_BYTES:
            raise ValueError(f"it is larger than {limits.CONFIG_BYTES:,} bytes")
        text = path.read_text("utf-8-sig")
        if odd := re.search(r"^ *[\w.-]*:?\u00a0", text, re.MULTILINE):
            line = text.count("\n", 0, odd.end()) + 1
            raise ConfigError(f"{path}, line {line}: replace the no-break space with a plain one")
        _refuse_tags(text)
        root = compose_yaml(text, aliases=limits.CONFIG_ALIASES)
        data = _construct(root)
    except UnicodeError:
        raise ConfigError(f"{path}: it is not UTF-8. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = _hint("".join(text.split("\n")[line - 1 : line]), error)
        raise ConfigError(f"{path}, line {line}: {error.problem}{hint}") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', error)}") from None
    return {} if data is None else data, root


def _hint(line: str, error: yaml.MarkedYAMLError) -> str:
    if error.context and re.match(r" *\t", line):
        return ". The line is indented with a tab, and YAML takes only spaces"
    if line.startswith("```"):
        return ". Remove the Markdown fence"
    return ". If the value is an expression, put it in quotes" * bool(error.context)


def _refuse_tags(text: str) -> None:
    """YAML takes the `!` of `require: ! args.force` for a tag, and drops it."""
    for token in yaml.scan(text, yaml.CSafeLoader):
        if isinstance(token, yaml.TagToken):
            raise _at(token, "a value that starts with `!` must be in quotes")


def _construct(root: yaml.Node | None) -> Any:
    pending, budget = [root] if root else [], limits.CONFIG_NODES
    done: set[int] = set()
    while pending:
        node = pending.pop()
        if (budget := budget - 1) < 0:
            raise ValueError("its aliases expand too far")
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            pending += [value for _, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif id(node) not in done:
            done.add(id(node))
            _expand_variables(node)
    return root and yaml.constructor.SafeConstructor().construct_document(root)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if str(key.value) in seen:  # YAML would silently keep the last
            raise _at(key, f"the key {key.value!r} is repeated")
        seen.add(str(key.value))


def _expand_variables(node: yaml.Node) -> None:
    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2]) if match[1] else "${"  # $${ is a literal
        if found is None:
            raise _at(node, f"the environment variable {match[1]} is not set")
        return found

    node.value = _VARIABLE.sub(value, node.value)


def _at(node: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _describe(error: ErrorDetails, source: str, root: yaml.Node | None) -> str:
    context = error.get("ctx", {})
    location = (*error["loc"], *context.get("path", ()))
    if "key" in context:
        location += (context["key"],)
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "model_type":
        message = "expected keys and values here"
    line = f", line {_line(root, location)}" if root else ""
    return f"{source}{line}: {'.'.join(map(str, location)) or 'top level'}: {message}"


def _line(node: yaml.Node, location: Location) -> int:
    mark = node.start_mark
    for step in location:
        if isinstance(node, yaml.MappingNode):
            children = {key.value: (key, value) for key, value in node.value}
        else:
            items = node.value if isinstance(node, yaml.SequenceNode) else ()
            children = {str(at): (item, item) for at, item in enumerate(items)}
        if str(step) in children:
            key, node = children[str(step)]
            mark = key.start_mark
    return int(mark.line) + 1
