"""A principal's own keys. The key file wraps them, so rotating it re-encrypts no text."""

import hashlib
import os
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from turnseal.errors import Unavailable
from turnseal.store.keys import Keyring

T = TypeVar("T")
_NONCE = 12
_KEY_ID = 8


class Owner:
    """Whom a row belongs to. `principal` is a pseudonym, or "" for the tenant's own rows."""

    __slots__ = ("_cipher", "_digest_key", "principal", "tenant")

    def __init__(self, tenant: str, principal: str, secret: bytes) -> None:
        self.tenant = tenant
        self.principal = principal
        self._cipher = AESGCMSIV(secret[:32])
        self._digest_key = secret[32:]

    def encrypt(self, value: Any) -> bytes:
        return _encrypt(self._cipher, msgspec.json.encode(value))

    def decrypt(self, blob: bytes, kind: type[T]) -> T:
        return msgspec.json.decode(_decrypt(self._cipher, blob), type=kind)

    def digest(self, purpose: bytes, data: bytes) -> bytes:
        return hashlib.blake2b(data, key=self._digest_key, person=purpose, digest_size=16).digest()


def new_secret() -> bytes:
    return os.urandom(64)


def wrap(keys: Keyring, id: str, secret: bytes) -> bytes:
    return id.encode() + _encrypt(_wrapper(keys, id), secret)


def unwrap(keys: Keyring, wrapped: bytes) -> bytes:
    return _decrypt(_wrapper(keys, key_id(wrapped)), wrapped[_KEY_ID:])


def key_id(wrapped: bytes) -> str:
    return wrapped[:_KEY_ID].decode("ascii", "replace")


def _wrapper(keys: Keyring, id: str) -> AESGCMSIV:
    key = keys.find("wrap", id)
    if key is None:
        raise Unavailable(f"The key file {keys.path} is not this store's, or is an old copy.")
    return AESGCMSIV(key.secret)


def _encrypt(cipher: AESGCMSIV, data: bytes) -> bytes:
    # GCM-SIV, because one busy key can pass the number of random nonces that GCM allows.
    nonce = os.urandom(_NONCE)
    return nonce + cipher.encrypt(nonce, data, None)


def _decrypt(cipher: AESGCMSIV, blob: bytes) -> bytes:
    try:
        return cipher.decrypt(blob[:_NONCE], blob[_NONCE:], None)
    except (InvalidTag, ValueError):
        raise Unavailable("A stored row doesn't decrypt: it was altered or damaged.") from None
