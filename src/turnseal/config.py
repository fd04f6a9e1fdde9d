"""turnseal.yml, validated once. Each area owns its own settings."""

import os
import re
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, ValidationError
from pydantic_core import ErrorDetails

from turnseal import limits
from turnseal.errors import ConfigError
from turnseal.gate import Policy
from turnseal.history import HistorySettings
from turnseal.identity.authenticate import IdentitySettings
from turnseal.mcp_settings import McpSettings
from turnseal.memory import MemorySettings
from turnseal.parsing import compose_yaml
from turnseal.scanners.settings import ScannerSettings
from turnseal.server_settings import ServerSettings
from turnseal.settings import Section
from turnseal.trajectory import TrajectorySettings

DEFAULT_FILE = Path("turnseal.yml")
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::([^}]*))?\}")
_MAX_NODES = 200_000  # after aliases are followed

Location = tuple[str | int, ...]


class ScanningSettings(Section):
    model: str | None = None  # a folder or a hub id
    planted: float | None = Field(default=None, gt=0, le=1)


class Config(Policy, ScannerSettings):
    store: str = "sqlite:///turnseal.db"
    key_file: Path | None = None
    mode: Literal["enforce", "observe"] = "enforce"
    detectors: bool = True
    system_prompt: str | None = None
    history: HistorySettings = HistorySettings()
    scanning: ScanningSettings = ScanningSettings()
    trajectory: TrajectorySettings = TrajectorySettings()
    memory: MemorySettings = MemorySettings()
    identity: IdentitySettings = IdentitySettings()
    mcp: McpSettings = McpSettings()
    server: ServerSettings = ServerSettings()


def load(file: Path | None, *, store: str | None = None, upstream: str | None = None) -> Config:
    """For the command line: the named file, or turnseal.yml if it is here, with options on top."""
    file = file or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    config = _read(file) if file else Config()
    folder = file.parent if file else Path()
    if store:
        config = config.model_copy(update={"store": _absolute(store, Path())})
    if upstream:
        url = from_dict({"server": {"upstream": upstream}}, "--upstream").server.upstream
        server = config.server.model_copy(update={"upstream": url})
        config = config.model_copy(update={"server": server})
    return _anchored(config, folder)


def from_dict(data: object, source: str = "config", root: yaml.Node | None = None) -> Config:
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(e, source, root) for e in error.errors())
        raise ConfigError("\n".join(problems)) from None


def from_file(path: str | os.PathLike[str]) -> Config:
    """Relative paths in the file, and the default store, lie beside the file."""
    return load(Path(path))


def _read(path: Path) -> Config:
    try:
        if path.stat().st_size > limits.CONFIG_BYTES:
            raise ValueError(f"it is larger than {limits.CONFIG_BYTES:,} bytes")
        text = path.read_text("utf-8-sig")
        _refuse_tags(text)
        root = compose_yaml(text, aliases=1000)
        data = _construct(root)
    except UnicodeError:
        raise ConfigError(f"{path}: it is not UTF-8. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = ". If the value is an expression, put it in quotes" * bool(error.context)
        raise ConfigError(f"{path}, line {line}: {error.problem}{hint}") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"{path}: {getattr(error, 'strerror', error)}") from None
    return from_dict({} if data is None else data, str(path), root)


def _refuse_tags(text: str) -> None:
    """YAML takes the `!` of `require: ! args.force` for a tag, and drops it."""
    for token in yaml.scan(text, yaml.CSafeLoader):
        if isinstance(token, yaml.TagToken):
            raise _at(token, "a value that starts with `!` must be in quotes")


def _construct(root: yaml.Node | None) -> Any:
    pending, budget = [root] if root else [], _MAX_NODES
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


def _absolute(store: str, folder: Path) -> str:
    file = store.removeprefix("sqlite:///")
    return store if file in (store, "", ":memory:") else f"sqlite:///{folder.absolute() / file}"


def _anchored(config: Config, folder: Path) -> Config:
    store = _absolute(config.store, folder)
    key_file = config.key_file or (None if store.startswith("sqlite") else Path("turnseal.keys"))
    scanning = config.scanning
    if scanning.model and (folder / scanning.model).is_dir():
        scanning = scanning.model_copy(update={"model": str(folder.absolute() / scanning.model)})
    return config.with_models_beside(folder).model_copy(
        update={"store": store, "key_file": key_file and folder / key_file, "scanning": scanning}
    )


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
