"""A misspelt {{placeholder}} would be sent as it is, and the attack with it lost."""

import re

from turnseal.settings import nearest

_ANY = re.compile(r"\{\{( *[\w.-]+ *)\}\}")


def check(key: str, template: str, *known: str) -> None:
    for name in _ANY.findall(template):
        if name not in known:
            hint = nearest(name.strip(), known) if known else "none is filled in here"
            raise ValueError(f"`{key}` has the unknown placeholder {{{{{name}}}}}; {hint}")
