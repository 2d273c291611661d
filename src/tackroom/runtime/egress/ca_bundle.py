"""The certificates that a sandbox trusts."""

import os
import ssl
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.core.util.network import CA_BUNDLE


def company_certificates() -> bytes:
    path = os.environ.get(CA_BUNDLE)
    if not path:
        return b""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"{CA_BUNDLE} names {path}: {error.strerror}. Name a PEM file of certificates.") from None
    # Only the certificates go on to the sandbox, since such a file may hold a key beside them.
    begin = b"-----BEGIN CERTIFICATE-----"
    end = b"-----END CERTIFICATE-----"
    blocks = [begin + piece.partition(end)[0] + end + b"\n" for piece in data.split(begin)[1:]]
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=b"".join(blocks).decode("ascii"))
    except (ssl.SSLError, ValueError):
        raise UsageError(f"{CA_BUNDLE} names {path}, which is not PEM certificates. See `openssl x509`.") from None
    return b"".join(blocks)


def system_certificates() -> bytes:
    found = ssl.get_default_verify_paths().cafile
    return Path(found).read_bytes() + b"\n" if found else b""
