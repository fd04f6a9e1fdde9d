"""Made-up secrets, in pieces so that no secret scanner takes this file for a leak."""

GITHUB_TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
PRIVATE_KEY = (
    "-----BEGIN RSA "
    + "PRIVATE KEY-----\n"
    + ("MIIEowIBAAKCAQEA" * 4 + "\n") * 25
    + "Zm9v==\n-----END RSA PRIVATE KEY-----"
)


def users(*texts):
    return [{"role": "user", "content": text} for text in texts]


def by_word(scores, seen=None):
    """A classifier in gorget's form, which scores a text by the phrases in it."""

    def classify(texts):
        if seen is not None:
            seen.extend(texts)
        highest = (max((p for word, p in scores.items() if word in t), default=0) for t in texts)
        return [[{"label": "INJECTION", "score": p}] for p in highest]

    return classify
