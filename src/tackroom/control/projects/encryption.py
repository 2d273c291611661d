"""Stored secrets, encrypted with AES-GCM. Each is bound to its project and name, so none can be moved to another."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tackroom.control.auth.keys import VARIABLE
from tackroom.control.plane import ControlPlane
from tackroom.core.errors import UsageError

_NONCE_BYTES = 12


def encrypt(plane: ControlPlane, project: str, name: str, value: str) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(plane.keys.derived("secrets")).encrypt(nonce, value.encode(), f"{project}/{name}".encode())


async def variables_of(plane: ControlPlane, project: str) -> dict[str, str]:
    """All that a served manifest's `env` and `key_env` can name."""
    cipher = AESGCM(plane.keys.derived("secrets"))
    values = {}
    for name, sealed in plane.query("SELECT name, sealed FROM secrets WHERE project = ?", (project,)):
        try:
            opened = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], f"{project}/{name}".encode())
        except InvalidTag:
            raise UsageError(
                f"The secret {name} of {project} was stored under another key. Give the server that key again, in "
                f"{VARIABLE} or control/key.json, or store the secret anew."
            ) from None
        values[name] = opened.decode()
    return values
