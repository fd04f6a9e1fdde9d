"""A refund agent on OpenAI Responses. Only the base URL and the key are Turnseal's.

Put this in turnseal.yml, set TURNSEAL_API_KEY and TURNSEAL_UPSTREAM_KEY, and start the gateway:

    tools: {refund: {effect: write, allow: args.amount <= 200, otherwise: approval}}

    turnseal serve --upstream https://api.openai.com/v1
    python examples/openai_responses.py MODEL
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
tools = [{"type": "function", "name": "refund", "parameters": schema, "strict": False}]
history = [{"role": "user", "content": "Refund 40 for the kettle and 900 for the sofa."}]

while True:
    reply = client.responses.create(model=sys.argv[1], input=history, tools=tools)
    history += reply.output
    print(reply.output_text)
    calls = [item for item in reply.output if item.type == "function_call"]
    if not calls:
        break
    for call in calls:  # only those that the policy allows
        print("Refunded", json.loads(call.arguments)["amount"])
        history.append({"type": "function_call_output", "call_id": call.call_id, "output": "Done."})
