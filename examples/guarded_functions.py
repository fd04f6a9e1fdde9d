"""`@guard.tool`, for an agent loop of your own. It needs no model."""

from turnseal import ApprovalRequired, Denied, Guard, Principal

guard = Guard(
    {"tools": {"issue_refund": {"effect": "write", "allow": "args.amount <= 200", "confirm": True}}}
)


@guard.tool
def issue_refund(amount: float) -> None:
    print(f"Refunded {amount:g}.")


ana = Principal("ana")
with guard, guard.session(ana) as session:
    session.user_said("Refund order 77.")
    for amount in (900, 40):  # what a model might ask for
        try:
            issue_refund(amount)
        except ApprovalRequired as waiting:
            accept = input("Refund it? [y/n] ") == "y"
            guard.confirm(ana, waiting.id, accept=accept)
            if accept:
                guard.run_approved(ana, waiting.id)
        except Denied as error:
            print(error)
