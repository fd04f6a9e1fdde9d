"""The `alerts` and `telemetry` sections of turnseal.yml."""

from turnseal.settings import Section


class AlertSettings(Section):
    pass


class TelemetrySettings(Section):
    pass
