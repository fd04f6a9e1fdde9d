"""The `doctor` section of turnseal.yml."""

from turnseal.settings import Section


class DoctorSettings(Section):
    pass
