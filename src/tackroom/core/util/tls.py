"""The certificate authorities that tackroom's own connections trust."""

import ssl
import sys
from collections.abc import Mapping

from tackroom.core.errors import UsageError
from tackroom.core.util.network import CA_BUNDLE


def has_own_trust_store() -> bool:
    """Whether the system keeps its authorities where OpenSSL does not look. On Linux, OpenSSL's files are the store."""
    return sys.platform in ("darwin", "win32")


def client_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    """A context that trusts the system's authorities, or those of SSL_CERT_FILE in their place, and the company's."""
    bundle = environ.get("SSL_CERT_FILE")
    variable = "SSL_CERT_FILE"
    try:
        if bundle:
            context = ssl.create_default_context(cafile=bundle, capath=environ.get("SSL_CERT_DIR") or None)
        else:
            context = _system_context(environ)
        if extra_bundle := environ.get(CA_BUNDLE):
            variable = CA_BUNDLE
            context.load_verify_locations(extra_bundle)
    except OSError as error:
        raise UsageError(
            f"Cannot read certificates from {variable} ({environ.get(variable)}): {error.strerror}. Name a PEM file."
        ) from None
    return context


def _system_context(environ: Mapping[str, str]) -> ssl.SSLContext:
    # On Linux the library would add nothing, and read OpenSSL's files again for each connection.
    if not has_own_trust_store() or environ.get("SSL_CERT_DIR"):
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
