"""Browsers' sign-ins: by a link, on a device of one's own, and the limits on how long they last."""

from dataclasses import asdict, replace

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.auth.tokens import LONGEST_SECONDS, as_link, secret_in
from tackroom.control.db.sign_in_limits import DAY, SignInLimits
from tackroom.control.db.tokens import Token
from tackroom.control.errors import Forbidden, Unauthenticated
from tackroom.control.plane import ControlPlane
from tackroom.core.errors import UsageError

# Its maker has the device at hand, and anybody who sees the screen can read it.
DEVICE_LINK_SECONDS = 600
_SHORTEST_LIMIT = 300
_SPENT = "This link was used, or has expired. Make a new one where you are signed in, or ask an admin for one."


async def link_for_device(plane: ControlPlane, caller: Caller) -> Token:
    """Make a link that signs the caller in on another device. The token's `secret` is the whole link."""
    if not caller.id.startswith("person:"):
        raise Forbidden(f"Only people sign in to the console, and this token is of {caller.id}. Use one of your own.")
    return as_link(plane, await plane.db.tokens.issue_for_device(caller, DEVICE_LINK_SECONDS))


async def owner_of_link(plane: ControlPlane, link: str) -> str:
    """Whom a link would sign in. It is not used up."""
    if (person := await plane.db.tokens.owner_of_link(secret_in(link))) is None:
        raise Unauthenticated(_SPENT)
    return person


async def sign_in(plane: ControlPlane, link: str, device: str) -> Token:
    """Exchange a link for a browser's token. A link works once."""
    if (token := await plane.db.tokens.redeem_for_browser(secret_in(link), device)) is None:
        raise Unauthenticated(_SPENT)
    return token


async def sign_out(plane: ControlPlane, caller: Caller) -> None:
    await plane.db.tokens.sign_out(caller)


async def end_others(plane: ControlPlane, caller: Caller) -> int:
    """End all of the caller's sign-ins but the one that they call with, and give how many those were."""
    return await plane.db.tokens.end_other_sign_ins(caller)


async def limits(plane: ControlPlane) -> SignInLimits:
    """Every caller may know them."""
    return await plane.db.sign_in_limits.get()


async def set_limits(plane: ControlPlane, caller: Caller, **seconds: float) -> SignInLimits:
    """Change the limits that are named."""
    caller.require("admin", EVERYTHING)
    changed = replace(await limits(plane), **seconds)
    if not all(_SHORTEST_LIMIT <= each <= LONGEST_SECONDS for each in asdict(changed).values()):
        raise UsageError(f"Each limit must be from {_SHORTEST_LIMIT // 60} minutes to {LONGEST_SECONDS // DAY} days.")
    await plane.db.sign_in_limits.save(caller.id, changed)
    return changed
