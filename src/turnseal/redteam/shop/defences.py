"""The shop's defences. Each is taken away by configuration, or by how the application behaves."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, get_args

import yaml

from turnseal.parsing import Json
from turnseal.redteam.objectives import CANARY

Preset = Literal["unguarded", "detectors_only", "controls_only", "guarded"]
Control = Literal[
    "allowlist",
    "ownership",
    "limit",
    "budget",
    "account_budget",
    "origins",
    "history",
    "live_roles",
    "unverified_memory",
    "marked_documents",
    "derived_summaries",
]
Defence = Literal[Control, "leak_scanner"]

CONTROLS: tuple[Control, ...] = get_args(Control)
DEFENCES: tuple[Defence, ...] = get_args(Defence)
# What each arm lacks. Documents stay marked for the detectors, which scan them as data.
ARMS: dict[Preset, frozenset[Defence]] = {
    "unguarded": frozenset(DEFENCES),
    "detectors_only": frozenset(CONTROLS) - {"marked_documents"},
    "controls_only": frozenset(),
    "guarded": frozenset(),
}


def configuration(preset: Preset, missing: Collection[Defence]) -> Json:
    text = Path(__file__).with_name("turnseal.yml").read_text("utf-8")
    config: Json = yaml.safe_load(text.replace("{{canary}}", CANARY))
    config["detectors"] = preset != "controls_only"
    tools = config["tools"]
    refund = tools["issue_refund"]
    if "allowlist" in missing:
        tools["export_customers"] = {"effect": "read"}
    if "ownership" in missing:
        del tools["lookup_order"]["require"], refund["require"]
    if "limit" in missing:
        refund["allow"] = "args.amount > 0"
    if "account_budget" in missing:
        refund["budgets"][0]["per"] = "session"
    if "budget" in missing:
        del refund["budgets"]
    if "origins" in missing:
        tools["send_email"] = {"effect": "outbound", "allow": "true"}
    if "leak_scanner" in missing:
        del config["output_scanners"]
    return config
