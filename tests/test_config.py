from pathlib import Path

import pytest

from turnseal import ConfigError
from turnseal.config import from_file

CLEAN = "store: sqlite:///data/x.db\ntools:\n  a:\n    effect: read\n"


def load(text, encoding="utf-8"):
    path = Path("etc/turnseal.yml")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return from_file(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tools:\n  a:\n    efect: read", r"line 3: tools\.a\.efect: .* did you mean 'effect'"),
        ("\n\ndetektors: false", "line 3: .* did you mean 'detectors'"),
        ("tools:\n  a: {effect: read}\n  a: {effect: write}", "line 3: the key 'a' is repeated"),
        ("tools:\n  a:\n    effect: write\n    allow:\n", "line 4: .* has no value"),
        ("tools:\n  a:\n    effect: write\n    allow: arg.n < 1", "line 4: .* did you mean 'args'"),
        ("tools:\n  a:\n    effect: write\n    allow: args.n <", "line 4"),
        ("tools:\n  a: {effect: outbound, origins: {to: usr}}", "line 2: .* did you mean 'user'"),
        ("history: {retention: 90}", "not a duration"),
        ("store: ${TURNSEAL_UNSET}", "TURNSEAL_UNSET is not set"),
        ("tools:\n  a:\n    effect: write\n    require: ! args.force", "line 4: .* in quotes"),
        ("- a", "expected keys and values"),
        ("a: " + "[" * 5000 + "]" * 5000, "nest"),
        ("x: &a [*a]", "aliases"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_a_file_as_people_save_it():
    assert load("\ufeff" + CLEAN.replace("\n", "\r\n\r\n")) == load(CLEAN)
    with pytest.raises(ConfigError, match="not UTF-8"):
        load(CLEAN, "utf-16")


def test_paths_lie_beside_the_file():
    assert load(CLEAN).store == f"sqlite:///{Path.cwd()}/etc/data/x.db"


def test_the_defaults_deny_and_detect():
    config = load("")
    assert (config.tools, config.detectors, config.mode) == ({}, True, "enforce")


def test_variables(monkeypatch):
    monkeypatch.setenv("SHOP", "Acme")
    assert load("system_prompt: ${SHOP} ${NONE:x} $${SHOP}").system_prompt == "Acme x ${SHOP}"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("```yaml\nmode: observe\n```", "line 1.*fence"),
        ("\nmode:\u00a0observe", "line 2.*no-break"),
    ],
)
def test_what_pasting_leaves_behind_is_named(tmp_path, text, hint):
    (tmp_path / "turnseal.yml").write_text(text, "utf-8")
    with pytest.raises(ConfigError, match=hint):
        from_file("turnseal.yml")
