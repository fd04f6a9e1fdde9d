"""What every area's settings have in common."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def seconds(duration: object) -> float:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", str(duration).strip())
    if not match or not float(match[1]):
        raise ValueError(f"{duration!r} is not a duration: write it like 30s, 15m, 24h or 7d")
    return float(match[1]) * _SECONDS[match[2]]


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint for an error message about a misspelt name."""
    names = sorted(known)
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f"did you mean {close[0]!r}?" if close else f"expected one of: {', '.join(names)}"


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://\S+", text):
        raise ValueError("it must be a URL that starts with http:// or https://")
    return text


Duration = Annotated[float, BeforeValidator(seconds)]
Url = Annotated[str, AfterValidator(_url)]


class Section(BaseModel):
    """A part of turnseal.yml. An unknown or empty key is an error, never a silent default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key, value in data.items() if isinstance(data, dict) else ():
            if key not in known:
                problem = f"unknown key; {nearest(str(key), known)}"
            elif value is None:
                problem = "has no value; give it one, or remove the key"
            else:
                continue
            raise PydanticCustomError("key", "{problem}", {"key": key, "problem": problem})
        return data
