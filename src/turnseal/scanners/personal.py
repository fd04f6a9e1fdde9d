"""Find personal data, swap it for placeholders, and swap it back."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import regex

from turnseal.errors import ConfigError
from turnseal.scanners import models
from turnseal.scanners.base import Verdict, choice, fraction, strings
from turnseal.scanners.matcher import (
    Entity,
    Matcher,
    Replacement,
    open_match,
    patience,
)
from turnseal.scanners.phrases import phrase_pattern, user_pattern
from turnseal.scanners.vault import Placeholders

Recognizer = Callable[[str, str], Iterable[Any]]
"""Takes a text and its language. Each find has `entity_type`, `start`, `end` and `score`."""

_ALIASES = {f"{kind}_RE": kind for kind in ("CREDIT_CARD", "EMAIL_ADDRESS", "US_SSN")}
_EXACT = r"\[REDACTED_[A-Z0-9_]{1,64}_\d{1,12}\]"
_LOOSE = r"(?i)\[?\bREDACTED(?:\\?[_ -][A-Z0-9]{1,32}){1,8}?\\?[_ -]\d{1,12}\b\]?"
_STRATEGIES = {
    "exact": _EXACT,
    "case_insensitive": f"(?i){_EXACT}",
    "fuzzy": _LOOSE,
    "combined_exact_fuzzy": _LOOSE,
}


class Sensitive(Matcher):
    """Personal data. `recognizer_conf` is a named-entity model, as a folder or a hub id."""

    def __init__(
        self,
        *,
        entity_types: Sequence[str] | None = None,
        regex_patterns: Sequence[Mapping[str, Any]] | None = None,
        redact: bool = False,
        recognizer_conf: models.Source | None = None,
        threshold: float = 0.5,
        use_onnx: bool = True,
        language: str = "en",
        recognizers: Sequence[Recognizer] | None = None,
        hidden_names: Sequence[str] | None = None,
        allowed_names: Sequence[str] | None = None,
    ) -> None:
        from turnseal.scanners import entities

        super().__init__(redact=redact, repeats=True)
        self._threshold = fraction(threshold)
        self._language = choice(language, "language", ("en",))
        self._allowed = {name.casefold() for name in allowed_names or ()}
        self._recognizers = [_pattern_recognizer(spec) for spec in regex_patterns or ()]
        self._recognizers += map(_callable, recognizers or ())
        if hidden_names:
            self._recognizers.append(_name_recognizer(strings(hidden_names, "hidden_names")))
        self._tagger = models.tagger(recognizer_conf) if recognizer_conf else None
        self._shaped = entities.find_entities
        named = strings(entity_types, "entity_types") if entity_types else entities.ENTITY_TYPES
        self._wanted = frozenset(_ALIASES.get(kind, kind) for kind in named)
        findable = entities.ENTITY_TYPES | {"CUSTOM", *(s["name"] for s in regex_patterns or ())}
        if recognizer_conf:
            findable |= models.transformer(recognizer_conf).entity_types
        if not recognizers and (unknown := self._wanted - findable):
            raise ConfigError(
                f"nothing here finds {', '.join(sorted(unknown))}: add a model in recognizer_conf, "
                f"or regex_patterns. Built in: {', '.join(sorted(entities.ENTITY_TYPES))}"
            )

    def _stand_ins(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        return [f"<{kind}>" for kind, _ in values]

    def _search(self, text: str) -> Iterator[Entity]:
        found = list(self._shaped(text, self._wanted))
        if self._tagger:
            found += (entity for entity in self._tagger(text) if entity.entity_type in self._wanted)
        for recognizer in self._recognizers:
            found += (
                Entity(_type_name(each.entity_type), each.start, each.end, each.score)
                for each in recognizer(text, self._language)
            )
        for entity in found:
            allowed = text[entity.start : entity.end].casefold() in self._allowed
            if entity.score >= self._threshold and not allowed:
                yield entity


class _Vaulted(Matcher):
    vault: Placeholders

    def bound(self, vault: Placeholders | None, system_prompt: str | None = None) -> Self:
        own = copy.copy(self)
        own.vault = self.vault if vault is None else vault
        return own


class Anonymize(Sensitive, _Vaulted):
    """Swaps personal data for placeholders. The text is invalid, unless `block` is off."""

    def __init__(
        self,
        vault: Placeholders,
        *,
        hidden_names: Sequence[str] | None = None,
        allowed_names: Sequence[str] | None = None,
        entity_types: Sequence[str] | None = None,
        preamble: str = "",
        regex_patterns: Sequence[Mapping[str, Any]] | None = None,
        use_faker: bool = False,
        recognizer_conf: models.Source | None = None,
        threshold: float = 0.5,
        use_onnx: bool = True,
        language: str = "en",
        recognizers: Sequence[Recognizer] | None = None,
        block: bool = True,
    ) -> None:
        if use_faker:
            raise ConfigError("use_faker is not supported: values are always given placeholders")
        super().__init__(
            entity_types=entity_types,
            regex_patterns=regex_patterns,
            redact=True,
            recognizer_conf=recognizer_conf,
            threshold=threshold,
            language=language,
            recognizers=recognizers,
            hidden_names=hidden_names,
            allowed_names=allowed_names,
        )
        self.vault = _vault(vault)
        self._preamble = preamble
        self._block = block

    def judge(self, text: str, prompt: str | None) -> Verdict:
        verdict = super().judge(text, prompt)
        if verdict.valid:
            return verdict
        return Verdict(self._preamble + verdict.text, not self._block, verdict.score)

    def replacements(self, texts: Sequence[str]) -> list[list[Replacement]]:
        # Or a placeholder that was typed would come to stand for someone's value.
        typed = {
            name for text in texts if "[REDACTED_" in text for name in regex.findall(_EXACT, text)
        }
        if typed:
            self.vault.reserve(typed)
        return super().replacements(texts)

    def _stand_ins(self, values: Sequence[tuple[str, str]]) -> Sequence[str]:
        return self.vault.conceal(values)


class Deanonymize(_Vaulted):
    """Puts back the values in its vault. Any other placeholder is left as it is."""

    def __init__(self, vault: Placeholders, *, matching_strategy: str = "exact") -> None:
        super().__init__(redact=True)
        self.vault = _vault(vault)
        strategy = choice(matching_strategy, "matching_strategy", _STRATEGIES)
        self._pattern = regex.compile(_STRATEGIES[strategy])

    def judge(self, text: str, prompt: str | None) -> Verdict:
        return Verdict.certain(super().judge(text, prompt).text, True)

    def replacements(self, texts: Sequence[str]) -> list[list[Replacement]]:
        found = [[(_spelt(text[a:b]), a, b) for _, a, b, _ in self._search(text)] for text in texts]
        names = {name for some in found for name, _, _ in some}
        values = self.vault.reveal(names) if names else {}
        return [
            [Replacement(start, end, values[name]) for name, start, end in some if name in values]
            for some in found
        ]

    def unfinished(self, text: str) -> int:
        return open_match(self._pattern, text)

    def _search(self, text: str) -> Iterable[Entity]:
        return (Entity("PLACEHOLDER", *match.span()) for match in self._pattern.finditer(text))


def _spelt(placeholder: str) -> str:
    return f"[{_type_name(placeholder)}]"


def _type_name(name: str) -> str:
    return "_".join(regex.findall(r"[A-Z0-9]+", name.upper())) or "CUSTOM"


def _vault(vault: Placeholders) -> Placeholders:
    if not hasattr(vault, "conceal") or isinstance(vault, type):
        raise ConfigError(
            "vault must be a turnseal.scanners.Vault(), or have conceal, reserve and reveal"
        )
    return vault


def _callable(recognizer: Recognizer) -> Recognizer:
    if not callable(recognizer):
        raise ConfigError("a recognizer must be a function of a text and its language")
    return recognizer


def _name_recognizer(names: Sequence[str]) -> Recognizer:
    pattern = phrase_pattern(names, words=True, case_sensitive=False)
    return lambda text, _: (Entity("CUSTOM", *match.span()) for match in pattern.finditer(text))


def _pattern_recognizer(spec: Mapping[str, Any]) -> Recognizer:
    if not spec.get("name") or not spec.get("expressions"):
        raise ConfigError("each of regex_patterns needs a `name` and a list of `expressions`")
    patterns = [user_pattern(source) for source in strings(spec["expressions"], "expressions")]
    score = fraction(spec.get("score", 0.75), "score")
    return lambda text, _: (
        Entity(spec["name"], *match.span(), score)
        for pattern in patterns
        for match in pattern.finditer(text, concurrent=True, timeout=patience(text))
    )
