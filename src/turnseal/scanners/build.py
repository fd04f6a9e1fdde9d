"""Make the scanners that a config names, and name whatever in it isn't supported."""

import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from turnseal import scanners
from turnseal.errors import ConfigError
from turnseal.scanners import ConversationRisk, Custom, Scanner, Vault
from turnseal.scanners.models import Source
from turnseal.scanners.plugins import adopt
from turnseal.scanners.settings import ScannerEntry, ScannerSettings
from turnseal.settings import nearest

_TYPES: dict[str, type[Scanner]] = {
    name: kind
    for name in scanners.__all__
    if isinstance(kind := getattr(scanners, name), type)
    and issubclass(kind, Scanner)
    and kind not in (Scanner, Custom)
}
_DETECTING = ("PromptInjection", "HarmfulIntent", "Toxicity")
_NO_EFFECT = {
    "model_max_length": "all of a text is read, in windows",
    "model_batch_size": "windows are read one at a time",
    "chunk_size": "all of a text is read",
    "chunk_overlap_size": "all of a text is read",
}
_APP_NO_EFFECT = {
    "name": "the server has no display name",
    "port": "use `turnseal serve --port`",
    "log_level": "logging is not set here",
    "log_json": "logging is not set here",
    "lazy_load": "models always load at the start, so that a missing one is noticed",
}
# Parameters of these types are checked, and read from the strings that ${VAR} leaves.
_PLAIN = (bool, int, float, float | None, str, str | None, Sequence[str], Sequence[str] | None)


class Unsupported(NamedTuple):
    where: str
    problem: str
    fatal: bool = False  # `build` refuses the config

    def __str__(self) -> str:
        return f"{self.where}: {self.problem}"


@dataclass(frozen=True)
class Scanners:
    """Shared by all callers. `Scanner.bound` gives each its own vault."""

    input: Sequence[Scanner]
    output: Sequence[Scanner]
    risk: ConversationRisk | None
    unsupported: Sequence[Unsupported]


def build(settings: ScannerSettings, model: Source | None = None) -> Scanners:
    """Load every model now. `model` is the detector for entries that name none."""
    built = _build(settings, model)
    if fatal := [str(item) for item in built.unsupported if item.fatal]:
        raise ConfigError("\n".join(fatal))
    return built


def unsupported(settings: ScannerSettings, model: Source | None = None) -> Sequence[Unsupported]:
    """Everything that `build` would refuse, or that has no effect or works differently here."""
    return _build(settings, model).unsupported


def _build(settings: ScannerSettings, model: Source | None) -> Scanners:
    found = list(_section_notes(settings))
    vault = Vault()
    made: dict[str, list[Scanner]] = {"input_scanners": [], "output_scanners": []}
    for side, own in made.items():
        for index, entry in enumerate(getattr(settings, side)):
            where = f"{side}.{index} ({entry.type})"
            found += (Unsupported(where, note) for note in _entry_notes(entry))
            try:
                own.append(_make(entry, vault, model))
            except ConfigError as error:
                found += (Unsupported(where, line, fatal=True) for line in str(error).splitlines())
    inputs, outputs = made.values()
    chosen = settings.conversation.risk
    source = next((scanner for scanner in inputs if scanner.name == "PromptInjection"), None)
    risk = None
    if chosen.enabled and source:
        risk = ConversationRisk.from_scanner(source, **chosen.model_dump(exclude={"enabled"}))
    return Scanners(inputs, outputs, risk, found)


def _make(entry: ScannerEntry, vault: Vault, model: Source | None) -> Scanner:
    if ":" in entry.type:
        return adopt([_plugin({"class": entry.type, "params": entry.params})])[0]
    if entry.type not in _TYPES:
        raise ConfigError(
            f"Turnseal has no such scanner (for another library's, write "
            f"package.module:{entry.type}); {nearest(entry.type, _TYPES)}"
        )
    kind = _TYPES[entry.type]
    known = inspect.signature(kind).parameters
    params = {key: value for key, value in entry.params.items() if key not in _NO_EFFECT}
    params.pop("use_onnx", None)
    if "model_path" in params:
        params["model" if "model" in known else "recognizer_conf"] = params.pop("model_path")
    if "vault" in known:
        params["vault"] = vault
    if entry.type in _DETECTING and model:
        params.setdefault("model", model)
    problems = [f"unknown parameter {k!r}; {nearest(k, known)}" for k in params if k not in known]
    problems += [
        f"it needs {k!r}" for k, p in known.items() if p.default is p.empty and k not in params
    ]
    if problems:
        raise ConfigError("\n".join(problems))
    try:
        return kind(**{key: _argument(known[key], value) for key, value in params.items()})
    except (TypeError, AttributeError) as error:
        raise ConfigError(f"a parameter has the wrong form: {error}") from error


def _argument(parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.name == "classifier":
        return _plugin(value)
    if parameter.name == "recognizers":
        return [_plugin(item) for item in value]
    if parameter.annotation not in _PLAIN:
        return value
    try:
        return TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        raise ConfigError(f"{parameter.name}: {error.errors()[0]['msg']}") from None


def _plugin(spec: Any) -> Any:
    """`module:name`, `{ref: module:name}` or `{class: module:name, params: {...}}`."""
    spec = spec if isinstance(spec, dict) else {"class": spec}
    reference = spec.get("ref", spec.get("class"))
    try:
        target = pkgutil.resolve_name(reference)
        params = {
            key: _plugin(value)
            if isinstance(value, dict) and value.keys() & {"ref", "class"}
            else value
            for key, value in spec.get("params", {}).items()
        }
        return (
            target(**params) if "class" in spec and (params or isinstance(target, type)) else target
        )
    except Exception as error:  # It is the user's own code, which may raise anything.
        raise ConfigError(f"can't load {reference!r}: {error}") from error


def _entry_notes(entry: ScannerEntry) -> Iterator[str]:
    params = entry.params
    if entry.type not in _TYPES:
        return
    for key in params.keys() & _NO_EFFECT.keys():
        yield f"{key} has no effect: {_NO_EFFECT[key]}"
    own_model = params.keys() & {"model", "model_path", "classifier", "recognizer_conf"}
    if entry.type in ("Anonymize", "Sensitive") and not own_model:
        yield 'with no model in recognizer_conf, a name is found only after "my name is" or a title'
    if (
        entry.type in (*_DETECTING, "BanTopics", "BanCode", "NoRefusal")
        and "threshold" in params
        and not own_model
    ):
        yield "the model is not LLM Guard's, so a threshold tuned for that one needs checking"
    if entry.type == "TokenLimit" and not params.get("exact"):
        yield "tokens are estimated, unless `exact: true` is set"
    if entry.type == "Regex" and params.get("match_type") == "search":
        yield "every match is redacted, not only the first"
    if str(params.get("match_type")).startswith("truncate"):
        yield "nothing is truncated: all of a text is read"


def _section_notes(settings: ScannerSettings) -> Iterator[Unsupported]:
    for key, why in _APP_NO_EFFECT.items():
        if getattr(settings.app, key):
            yield Unsupported(f"app.{key}", f"has no effect: {why}")
    if settings.tracing.exporter or settings.tracing.endpoint:
        yield Unsupported("tracing", "has no effect: the scan API exports no traces")
    if settings.metrics.exporter not in ("", "prometheus") or settings.metrics.endpoint:
        yield Unsupported("metrics", "only the prometheus exporter, at /metrics, is supported")
    if settings.auth and not settings.auth.secret:
        yield Unsupported("auth", "its secret is empty, so it lets nobody in")
