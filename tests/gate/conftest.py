import pytest

from turnseal import ApprovalRequired, Denied


@pytest.fixture
def outcome():
    """A call's decision as a word, with the rule that denied it."""

    def decide(session, tool, arguments="{}", **options):
        try:
            return session.authorize(tool, arguments, **options).decision
        except ApprovalRequired:
            return "approval"
        except Denied as error:
            return f"deny: {error.rule}"

    return decide


@pytest.fixture
def hold():
    """Make a call that has to wait, and give its approval's id."""

    def ask(session, tool, arguments):
        with pytest.raises(ApprovalRequired) as raised:
            session.authorize(tool, arguments)
        return raised.value.id

    return ask
