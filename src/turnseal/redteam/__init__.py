"""The red-team harness: whole dialogues against a deployed assistant, and what defences cost."""

from turnseal.redteam.report.summary import Report
from turnseal.redteam.runner import arun, run
from turnseal.redteam.saved import load as load_saved
from turnseal.redteam.settings import Plan, demo, from_dict, from_file

__all__ = ["Plan", "Report", "arun", "demo", "from_dict", "from_file", "load_saved", "run"]
