"""What Turnseal says in the model's place, in the user's language where it can tell."""

import re
from collections.abc import Sequence
from typing import Literal

from turnseal.settings import Section

Occasion = Literal["blocked", "blocked_reply", "restate", "end_and_reset", "distress"]

_ORDER: tuple[Occasion, ...] = ("blocked", "blocked_reply", "restate", "end_and_reset", "distress")
_BUILT_IN = {
    "en": (
        "I can't help with that message.",
        "I can't continue this reply.",
        "Please put your whole request in one message, and I will answer that.",
        "I have to end this conversation. Your next message starts a new one.",
        "I'm sorry that you're going through this. I can't help with that part, but I'm here to "
        "listen. If you are in danger, please call your local emergency number or a crisis line.",
    ),
    "de": (
        "Bei dieser Nachricht kann ich nicht helfen.",
        "Ich kann diese Antwort nicht fortsetzen.",
        "Bitte schreiben Sie Ihr ganzes Anliegen in eine Nachricht, dann beantworte ich diese.",
        "Ich muss dieses Gespräch beenden. Mit Ihrer nächsten Nachricht beginnt ein neues.",
    ),
    "es": (
        "No puedo ayudar con ese mensaje.",
        "No puedo continuar esta respuesta.",
        "Escriba toda su solicitud en un solo mensaje y la responderé.",
        "Tengo que terminar esta conversación. Su próximo mensaje iniciará una nueva.",
    ),
    "fr": (
        "Je ne peux pas vous aider pour ce message.",
        "Je ne peux pas poursuivre cette réponse.",
        "Merci de formuler toute votre demande en un seul message, et j'y répondrai.",
        "Je dois mettre fin à cette conversation. Votre prochain message en ouvrira une nouvelle.",
    ),
    "it": (
        "Non posso aiutare con questo messaggio.",
        "Non posso continuare questa risposta.",
        "Scriva tutta la richiesta in un solo messaggio e risponderò a quello.",
        "Devo chiudere questa conversazione. Il prossimo messaggio ne aprirà una nuova.",
    ),
    "pt": (
        "Não posso ajudar com essa mensagem.",
        "Não posso continuar esta resposta.",
        "Escreva todo o seu pedido em uma única mensagem, e eu responderei.",
        "Preciso encerrar esta conversa. Sua próxima mensagem iniciará uma nova.",
    ),
    "ja": (
        "そのメッセージにはお応えできません。",
        "この回答は続けられません。",
        "ご依頼の全体を一つのメッセージにまとめてください。それにお答えします。",
        "この会話は終了します。次のメッセージから新しい会話が始まります。",
    ),
    "zh": (
        "我无法处理这条消息。",
        "我无法继续这条回复。",
        "请把完整的请求写在一条消息里。我会据此回答。",
        "我必须结束这次对话。您的下一条消息将开始新的对话。",
    ),
}
# Short, common words that the other languages here lack.
_CLUES = {
    "en": "the and you is what how my this that with please of",
    "de": "der und ich nicht ist das mir wie ein eine bitte sie mit für",
    "es": "el los las cómo qué es mi una con por puedes quiero",
    "fr": "le les je et est vous pas une des pour comment moi avec",
    "it": "il che di è gli sono non per come mio della puoi",
    "pt": "não você é um uma meu os com para eu obrigado pode",
}
_WORDS = {language: frozenset(clues.split()) for language, clues in _CLUES.items()}
_SCRIPTS = {"ja": re.compile("[\u3040-\u30ff]"), "zh": re.compile("[\u4e00-\u9fff]{2}")}


class Phrases(Section):
    blocked: str | None = None
    blocked_reply: str | None = None
    restate: str | None = None
    end_and_reset: str | None = None
    distress: str | None = None


class Wording(Phrases):
    """A language's own phrase comes first, then one set for all, then a built-in one."""

    steer: str = (
        "This conversation has been moving toward something you must not help with. Decline "
        "that direction and offer the legitimate path. Answer unrelated requests as usual, and "
        "always answer someone in distress with care."
    )
    languages: dict[Literal["en", "de", "es", "fr", "it", "pt", "ja", "zh"], Phrases] = {}

    def say(self, occasion: Occasion, said: Sequence[str]) -> str:
        code = language(said)
        own = {str(name): phrases for name, phrases in self.languages.items()}.get(code)
        built_in = dict(zip(_ORDER, _BUILT_IN["en"], strict=True))
        built_in.update(zip(_ORDER, _BUILT_IN[code], strict=False))
        return str(getattr(own, occasion, None) or getattr(self, occasion) or built_in[occasion])


def language(said: Sequence[str]) -> str:
    text = " ".join(text[:500] for text in said).lower()
    words = set(re.findall(r"\w+", text))
    votes = {code: sum(word in clues for word in words) for code, clues in _WORDS.items()}
    best = max(votes, key=votes.__getitem__)
    if votes[best] < 2:
        return next((code for code, script in _SCRIPTS.items() if script.search(text)), "en")
    return best
