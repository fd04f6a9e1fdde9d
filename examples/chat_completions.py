"""A refund agent on OpenAI Chat Completions. Only the base URL and the key are Turnseal's.

Put this in turnseal.yml, set TURNSEAL_API_KEY and TURNSEAL_UPSTREAM_KEY, and start the gateway:

    tools: {refund: {effect: write, allow: args.amount <= 200, otherwise: approval}}

    turnseal serve --upstream https://api.openai.com/v1
    python examples/chat_completions.py MODEL
"""

import json
import os
import sys

import openai

client = openai.OpenAI(
    base_url=os.environ.get("TURNSEAL_URL", "http://127.0.0.1:8787") + "/v1",
    api_key=os.environ["TURNSEAL_API_KEY"],
    default_headers={"X-Turnseal-User": "ana"},
)
schema = {"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]}
tools = [{"type": "function", "function": {"name": "refund", "parameters": schema}}]
history = [{"role": "user", "content": "Refund 40 for the kettle and 900 for the sofa."}]

while True:
    reply = client.chat.completions.create(model=sys.argv[1], messages=history, tools=tools)
    message = reply.choices[0].message
    history.append(message)
    print(message.content or "")
    if not message.tool_calls:
        break
    for call in message.tool_calls:  # only those that the policy allows
        print("Refunded", json.loads(call.function.arguments)["amount"])
        history.append({"role": "tool", "tool_call_id": call.id, "content": "Done."})
