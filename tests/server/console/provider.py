"""A real OpenID Connect provider on loopback: the package oidc-provider-mock, in a thread of the tests."""

import warnings
from contextlib import contextmanager
from importlib.metadata import version
from operator import attrgetter

import pytest
from authlib.deprecate import AuthlibDeprecationWarning
from authlib.oauth2 import OAuth2Request


@contextmanager
def running_provider(users):
    """Gives its issuer. `users` has the claims of each subject."""
    with warnings.catch_warnings(action="ignore", category=AuthlibDeprecationWarning):
        from oidc_provider_mock import User, run_server_in_thread

    known = [User(sub=subject, claims=claims) for subject, claims in users.items()]
    with pytest.MonkeyPatch.context() as patch, run_server_in_thread(require_nonce=True, user_claims=known) as provider:
        if version("oidc-provider-mock").startswith("0.3."):
            _give_the_names_of_today(patch)
        yield f"http://localhost:{provider.server_port}"


def _give_the_names_of_today(patch):
    """Its last release for Python 3.11 uses names that authlib has since replaced.

    tackroom has a process of its own, so this reaches only the provider.
    """
    from oidc_provider_mock._app import OpenIDCode

    for name in ("redirect_uri", "data"):
        patch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
    patch.setattr(OpenIDCode, "get_client_claims", lambda self, _: {"iss": self.get_jwt_config(None)["iss"]})
    patch.setattr(OpenIDCode, "resolve_client_private_key", lambda self, _: self.get_jwt_config(None)["key"])
