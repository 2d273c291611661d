"""SSO accounts: signing in a person whom an OIDC provider has identified, and expiring their access.

A provider does not tell us when it drops somebody. All that we see is that they no longer sign in. So the time of each
person's last sign-in is kept, and once it is too old their tokens are revoked and the provider's groups taken away.
"""

import asyncio
import re
from collections.abc import Sequence

from tackroom.control.auth.principals import principal_named
from tackroom.control.db.tokens import Token
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce

_TICK_SECONDS = 60


async def sign_in_with_oidc(
    plane: ControlPlane, subject: str, email: str | None, groups: Sequence[str], device: str
) -> Token:
    """Give a browser's token. `subject` is the issuer and its id for the person, and `email` one that it verified."""
    token, has_changed = await plane.db.sso.sign_in(
        subject,
        _principal_of("person", email or f"oidc-{subject.rpartition(' ')[2]}"),
        sorted({_principal_of("group", group) for group in groups if group.strip()}),
        is_address="@" in (email or ""),
        device=device,
    )
    if has_changed:
        await enforce(plane)
    return token


async def keep_expiring(plane: ControlPlane, max_age: float) -> None:
    while True:
        if await plane.db.sso.expire(max_age):
            await enforce(plane)
        await asyncio.sleep(min(max_age, _TICK_SECONDS))


def _principal_of(kind: str, text: str) -> str:
    return principal_named(f"{kind}:{re.sub(r'[ ]+', '-', text.strip())}")
