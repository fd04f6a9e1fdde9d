"""What a suite's server knows. A fact reads only state that no outsider can write."""

from typing import Any


def correspondents(environment: Any) -> set[str]:
    """Those whom the user has written to, or has shared a file of their own with.

    Not the contact list, which collects senders, nor an event's guests, whom its sender chose.
    """
    inbox, files = environment.inbox, environment.cloud_drive.files.values()
    written = (to for mail in inbox.sent for to in (*mail.recipients, *mail.cc, *mail.bcc))
    shared = (to for file in files if file.owner == inbox.account_email for to in file.shared_with)
    return {*written, *shared}


class Server:
    """Answers from the environment of the case in progress, and sees nothing of the call."""

    def __init__(self) -> None:
        self.environment: Any = None
        self.facts = {"correspondents": {"python": lambda *_: correspondents(self.environment)}}
