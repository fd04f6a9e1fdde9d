"""Scanners for prompts, replies and conversations, with the names that LLM Guard gave them."""

from turnseal.scanners.base import Scanner, Verdict
from turnseal.scanners.classifiers import HarmfulIntent, PromptInjection, Toxicity
from turnseal.scanners.code import BanCode
from turnseal.scanners.conversation import (
    ConversationRisk,
    ConversationScanResult,
    scan_conversation,
)
from turnseal.scanners.guard_model import GuardModel
from turnseal.scanners.invisible import InvisibleText
from turnseal.scanners.leak import PromptLeak, canary
from turnseal.scanners.masking import mask_messages, restore_call
from turnseal.scanners.matcher import Entity
from turnseal.scanners.personal import Anonymize, Deanonymize, Sensitive
from turnseal.scanners.phrases import BanCompetitors, BanSubstrings, Regex
from turnseal.scanners.plugins import Custom
from turnseal.scanners.refusal import NoRefusal
from turnseal.scanners.scan import scan_output, scan_prompt
from turnseal.scanners.secrets import Secrets
from turnseal.scanners.stream import OutputFilter
from turnseal.scanners.tokens import TokenLimit
from turnseal.scanners.topics import BanTopics
from turnseal.scanners.vault import Placeholders, Vault

__all__ = [
    "Anonymize",
    "BanCode",
    "BanCompetitors",
    "BanSubstrings",
    "BanTopics",
    "ConversationRisk",
    "ConversationScanResult",
    "Custom",
    "Deanonymize",
    "Entity",
    "GuardModel",
    "HarmfulIntent",
    "InvisibleText",
    "NoRefusal",
    "OutputFilter",
    "Placeholders",
    "PromptInjection",
    "PromptLeak",
    "Regex",
    "Scanner",
    "Secrets",
    "Sensitive",
    "TokenLimit",
    "Toxicity",
    "Vault",
    "Verdict",
    "canary",
    "mask_messages",
    "restore_call",
    "scan_conversation",
    "scan_output",
    "scan_prompt",
]
