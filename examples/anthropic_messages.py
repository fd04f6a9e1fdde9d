"""A refund agent on Anthropic Messages. Only the base URL and the key are Turnseal's.

Put this in turnseal.yml, set TURNSEAL_API_KEY and TURNSEAL_UPSTREAM_KEY, and start the gateway:

    tools: {refund: {effect: write, allow: args.amount <= 200, otherwise: approval}}

    turnseal serve --upstream https://api.anthropic.com/v1
    python examples/anthropic_messages.py MODEL
"""

import os
import sys

import anthropic

client = anthropic.Anthropic(
    base_url=os.environ.get("TURNSEAL_URL", "http://127.0.0.1:8787"),
    api_key=os.environ["TURNSEAL_API_KEY"],
    default_headers={"X-Turnseal-User": "ana"},
)
schema = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
tools = [{"name": "refund", "input_schema": schema}]
history = [{"role": "user", "content": "Refund 40 for the kettle and 900 for the sofa."}]

while True:
    reply = client.messages.create(model=sys.argv[1], max_tokens=999, messages=history, tools=tools)
    history.append({"role": "assistant", "content": reply.content})
    results = []
    for block in reply.content:
        if block.type == "text":
            print(block.text)
        elif block.type == "tool_use":  # only those that the policy allows
            print("Refunded", block.input["amount"])
            results.append({"type": "tool_result", "tool_use_id": block.id, "content": "Done."})
    if not results:
        break
    history.append({"role": "user", "content": results})
