"""turnseal.yml, validated once. Each area owns its own settings."""

import os
from pathlib import Path
from typing import Literal

from pydantic import Field

from turnseal import yaml_files
from turnseal.alerts.settings import AlertSettings, TelemetrySettings
from turnseal.audit.settings import RetentionSettings
from turnseal.doctor_settings import DoctorSettings
from turnseal.gate import Policy
from turnseal.history import HistorySettings
from turnseal.identity.authenticate import IdentitySettings
from turnseal.mcp_settings import McpSettings
from turnseal.memory import MemorySettings
from turnseal.scanners.settings import ScannerSettings
from turnseal.server_settings import ServerSettings
from turnseal.settings import Section
from turnseal.trajectory import TrajectorySettings

DEFAULT_FILE = Path("turnseal.yml")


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
    retention: RetentionSettings = RetentionSettings()
    alerts: AlertSettings = AlertSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    doctor: DoctorSettings = DoctorSettings()


def load(file: Path | None, *, store: str | None = None, upstream: str | None = None) -> Config:
    """For the command line: the named file, or turnseal.yml if it is here, with options on top."""
    file = file or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    data, root = yaml_files.read(file) if file else ({}, None)
    config = yaml_files.validate(Config, data, str(file), root)
    folder = file.parent if file else Path()
    if store:
        config = config.model_copy(update={"store": _absolute(store, Path())})
    if upstream:
        url = from_dict({"server": {"upstream": upstream}}, "--upstream").server.upstream
        server = config.server.model_copy(update={"upstream": url})
        config = config.model_copy(update={"server": server})
    return _anchored(config, folder)


def from_dict(data: object, source: str = "config") -> Config:
    return yaml_files.validate(Config, data, source)


def from_file(path: str | os.PathLike[str]) -> Config:
    """Relative paths in the file, and the default store, lie beside the file."""
    return load(Path(path))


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
