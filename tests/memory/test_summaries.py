from turnseal.memory.summaries import summarise


def test_a_summary_leaves_out_the_summarisers_reasoning():
    answer = f"<think>{'Let me see. ' * 50}</think>\nThe user wants a refund."
    parts = summarise({"user": ["Refund me. " * 50]}, lambda _: answer, 200)
    assert parts == {"user": "The user wants a refund."}
