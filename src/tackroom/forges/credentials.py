"""What a client signs in with. `source` is words for an error, such as `$GH_TOKEN`."""

from dataclasses import field

from tackroom.core.frozen import frozen


@frozen
class Token:
    """An access token."""

    value: str = field(repr=False)
    source: str


@frozen
class AppKey:
    """A GitHub App's id or client id, and its private key in PEM."""

    id: str
    private_key: str = field(repr=False)
    source: str
