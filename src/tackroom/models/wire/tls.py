"""The certificate authorities that the environment asks for.

aiohttp's own `trust_env` is not used: it also reads ~/.netrc, and does so in a thread for every request.
"""

import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

from tackroom.core.errors import UsageError
from tackroom.core.util.network import CA_BUNDLE


def trust_for(url: str, environ: Mapping[str, str]) -> ssl.SSLContext | bool:
    """True stands for the system's own authorities."""
    bundle, company = environ.get("SSL_CERT_FILE"), environ.get(CA_BUNDLE)
    if not (bundle or company) or urlsplit(url).scheme != "https":
        return True
    variable = "SSL_CERT_FILE"
    try:
        context = ssl.create_default_context(
            cafile=bundle or None, capath=(bundle and environ.get("SSL_CERT_DIR")) or None
        )
        if company:
            variable = CA_BUNDLE
            context.load_verify_locations(company)
    except OSError as error:
        raise UsageError(
            f"Cannot read certificates from {variable} ({environ.get(variable)}): {error.strerror}. Name a PEM file."
        ) from None
    return context
