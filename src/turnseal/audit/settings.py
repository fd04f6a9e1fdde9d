"""The `retention` section of turnseal.yml."""

from turnseal.settings import Section


class RetentionSettings(Section):
    pass
