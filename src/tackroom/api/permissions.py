"""Converting a program's permissions to a policy."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Literal

from tackroom.core.config.agent import PolicyConfig
from tackroom.core.config.rules import Rule, Verdict
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.util.units import parse_duration

_VERDICTS: tuple[Verdict, ...] = ("deny", "ask", "allow")


@frozen
class Permissions:
    """An agent's permission rules, with the keys of a manifest's `permissions`. A dict with those keys does as well."""

    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    default: Verdict | None = None
    on_unknown: Literal["wait", "continue"] = "wait"
    approval_expiry: float | str = PolicyConfig().approval_expiry
    network: Literal["deny", "ask"] = "deny"


def policy_config(given: Permissions | Mapping[str, Any] | None) -> PolicyConfig:
    if given is None:
        return PolicyConfig()
    if not isinstance(given, Permissions):
        known = [field.name for field in fields(Permissions)]
        for key in given.keys() - set(known):
            raise UsageError(f"permissions has no key '{key}'. {did_you_mean(key, known)}")
        given = Permissions(**given)
    if given.default not in (None, *_VERDICTS):
        raise UsageError(f"permissions.default cannot be '{given.default}'. Use allow, ask or deny.")
    if given.on_unknown not in ("wait", "continue"):
        raise UsageError(f"permissions.on_unknown cannot be '{given.on_unknown}'. Use wait or continue.")
    if given.network not in ("deny", "ask"):
        raise UsageError(f"permissions.network cannot be '{given.network}'. Use deny or ask; net(*) allows any host.")
    rules = tuple(
        Rule(verdict, text.strip(), f"permissions.{verdict}")
        for verdict in _VERDICTS
        for text in as_sequence(getattr(given, verdict))
    )
    expiry = parse_duration(given.approval_expiry)
    return PolicyConfig(
        rules=rules,
        default=given.default,
        default_source="permissions.default",
        on_unknown=given.on_unknown,
        approval_expiry=expiry,
        network=given.network,
        network_source="permissions.network",
    )


def as_sequence(given: Any) -> Sequence[Any]:
    """A list of the items. One item where a list was wanted is that item, and never a list of its characters."""
    return list(given) if isinstance(given, list | tuple | set) else [given]
