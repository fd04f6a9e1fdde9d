import pytest
import yaml
from pydantic import ValidationError

from turnseal.errors import ConfigError
from turnseal.scanners import scan_prompt
from turnseal.scanners.build import build, unsupported
from turnseal.scanners.settings import ScannerSettings


def settings(text):
    return ScannerSettings.model_validate(yaml.safe_load(text))


def always(texts):
    return [1.0] * len(texts)


class Shorter:
    def __init__(self, than):
        self.than = than

    def scan(self, prompt):
        return prompt, len(prompt) < self.than, 0.0


def test_the_defaults():
    built = build(ScannerSettings())
    assert [scanner.name for scanner in built.input] == ["PromptInjection", "HarmfulIntent"]
    assert (built.output, built.risk, built.unsupported) == ([], None, [])


def test_strings_left_by_variables_are_read_as_their_types():
    built = build(
        settings("""
        input_scanners:
          - {type: BanSubstrings, params: {substrings: [cat], redact: "false"}}
          - {type: TokenLimit, params: {limit: "1"}}
        """)
    )
    assert scan_prompt(built.input, "cat nap")[:2] == (
        "cat",
        {"BanSubstrings": False, "TokenLimit": False},
    )


def test_plugins_load_by_import_path():
    built = build(
        settings(f"""
        conversation: {{risk: {{enabled: true, threshold: 1.5}}}}
        input_scanners:
          - {{type: PromptInjection, params: {{classifier: "{__name__}:always"}}}}
          - {{type: "{__name__}:Shorter", params: {{than: 9}}}}
        """)
    )
    assert scan_prompt(built.input, "hello")[1] == {"PromptInjection": False, "Shorter": True}
    assert (built.risk.evaluate(["a", "b"]), built.risk.threshold) == (1.7, 1.5)


def test_everything_unsupported_is_named():
    config = settings("""
        app: {lazy_load: true}
        tracing: {exporter: console}
        metrics: {exporter: otel_http}
        auth: {type: http_bearer, token: ""}
        input_scanners:
          - {type: Gibberish}
          - {type: Anonymize, params: {use_faker: true}}
          - {type: PromptInjection, params: {treshold: 0.5, model_max_length: 256}}
          - {type: Toxicity, params: {model_path: ./absent/folder}}
        output_scanners:
          - {type: BanSubstrings}
          - {type: TokenLimit, params: {limit: many}}
          - {type: "no_such_module:Scanner"}
    """)
    found = unsupported(config)
    fatal = "\n".join(str(item) for item in found if item.fatal)
    notes = "\n".join(str(item) for item in found if not item.fatal)
    for word in ("Gibberish", "use_faker", "mean 'threshold'", "absent", "substrings", "limit:"):
        assert word in fatal
    for word in ("lazy_load", "tracing", "metrics", "auth", "model_max_length", "estimated"):
        assert word in notes
    with pytest.raises(ConfigError) as refused:
        build(config)
    assert str(refused.value) == fatal and "no_such_module" in fatal


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{conversation: {risk: {enabled: true}}, input_scanners: []}", "needs a PromptInjection"),
        ("rate_limit: {limit: often}", "not a rate"),
        ("conversation: {windw: 2}", "did you mean 'window'"),
    ],
)
def test_bad_settings(text, problem):
    with pytest.raises(ValidationError, match=problem):
        settings(text)


def test_a_model_folder_lies_beside_the_file(onnx_model, monkeypatch):
    folder = onnx_model(["SAFE", "INJECTION"], {"sesame": "INJECTION"}, per_token=False)
    monkeypatch.chdir(folder)
    config = settings(
        f"input_scanners: [{{type: PromptInjection, params: {{model: {folder.name}}}}}]"
    )
    (scanner,) = build(config.with_models_beside(folder.parent)).input
    assert not scanner.scan("open sesame").valid
