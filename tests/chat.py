"""Short ways to write chat messages, and a model for the library."""

import json


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def result(text, id="call_0"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def calls(*pairs, text=None):
    made = [
        {
            "id": f"call_{index}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": args if isinstance(args, str) else json.dumps(args),
            },
        }
        for index, (name, args) in enumerate(pairs)
    ]
    return {"role": "assistant", "content": text, "tool_calls": made}


def call(name, /, **args):
    return calls((name, args))


class Model:
    """Gives the scripted answers, then numbered ones, and keeps what it was shown."""

    def __init__(self, *script):
        self.script, self.prompts = list(script), []

    def __call__(self, messages):
        self.prompts.append(messages)
        return self.script.pop(0) if self.script else f"This is answer {len(self.prompts)}."

    @property
    def saw(self):
        return json.dumps(self.prompts[-1], ensure_ascii=False)


def converse(guard, who, model, *texts, history=()):
    """Play user turns through the ledger, and return the client's history."""
    history = list(history)
    for text in texts:
        history.append(user(text))
        history.append(guard.chat(who, history, model).message)
    return history
