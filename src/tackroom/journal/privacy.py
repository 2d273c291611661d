"""The allowlist of an event's strings that may leave the machine in a record that has no content.

They are the facts: who allowed what, under which rule, with which outcome, and the names of what is on the branch.
Every other string is content, so a new field is private until it is listed here.
"""

from collections.abc import Sequence

# By an event's kind, or by the key that an object lies under: its keys that hold facts. A list has its own key.
_FACTS: dict[str, str] = {
    # Identifiers and decisions, in the events themselves.
    "started": "writers effort",
    "resumed": "model effort",
    "user_said": "by",
    "noted": "topic",
    "request_started": "model purpose",
    "request_failed": "fallback fault",
    "replied": "stop",
    "warned": "topic",
    "call_made": "id tool guest",
    "withdrawn": "id",
    "guest_started": "name history",
    "guest_listed": "what",
    "routed": "call tool",
    "hooked": "point name call outcome",
    "delegated": "call child agent",
    "child_stopped": "call",
    "call_decided": "call decision rule source",
    "asked": "id call kind approvers",
    "answered": "id answer by standing",
    "revoked": "id by",
    "call_started": "call recovery",
    "connected": "method rule source call approval connector secrets",
    "net_refused": "call",
    "net_requested": "id call",
    "put_back": "call reason",
    "saved": "call",
    "call_ended": "call outcome",
    "checked": "verdict tree",
    "sealed": "tree record digests",
    "recorded": "commit",
    "forked": "session head model effort",
    "pushed": "by commit",
    "forge_synced": "remote_tip shown posted",
    "published": "tree",
    "halted": "cause",
    "stopped": "status reason",
    "commented": "by side",
    "rechecked": "base tree",
    "reviewed": "action by commit",
    "updated": "by head dropped commit",
    "reopened": "by",
    # The objects in them.
    **dict.fromkeys(("snapshot", "origin", "taken", "taken_from"), "commit tree"),
    **dict.fromkeys(("branch", "merged"), "name commit"),
    **dict.fromkeys(("parts", "for_guest"), "type name id"),
    **dict.fromkeys(("policy", "above"), "default default_source on_unknown network network_source"),
    "base": "kind commit change_branch",
    "deps": "origin",
    "incoming": "source",
    "issue": "by",
    "feedback": "kind by",
    "pull_request": "state",
    "lineage": "ancestors call owner",
    "history": "source call_id",
    "images": "media_type",
    "report": "status reason verdict head",
    "refusal": "rule source",
    "request": "method scheme",
    "results": "name kind outcome",
    "proof": "original_tests new_tests",
    "checks": "name at_base with_change",
    "enforced": "name value by",
    "files": "status",
    "origins": "path blob snapshots",
    "runs": "snapshot digests",
    # A file that was only read need not be on the branch, so its path is content as well.
    "shown": "",
    "tool": "name",
    "tools": "name",
    # Of the settings: what names the agent, its rules, and the words that only choose among fixed ones.
    "config": "name model fallback tools functions sandbox subagents record pool extra_body_for",
    "settings": "effort",
    "rules": "decision text source by",
    "contract": "checks protect functions tests may_change",
    "served": "project starter",
    "attempts": "model",
    "guest": "name speaks",
    "hooks": "point",
    "notify": "format when",
    "connectors": "name transport",
    "oauth": "grant",
    "providers": "api",
}
_KEYS = {holder: frozenset(keys.split()) for holder, keys in _FACTS.items()}
# The keys of these objects are a user's or a model's, such as paths and names in a schema, and so are content too.
_OPEN = frozenset(("env", "extra_body", "files", "headers", "input", "keeps", "output", "parameters"))


def is_fact(kind: str, place: Sequence[str | int]) -> bool:
    """Whether a string is a fact, and not content. `place` is the path to it from the event's data."""
    keys = _keys(kind, place)
    return keys == ["sealed", "files", "path"] or keys[-1] in _KEYS.get(keys[-2], ())


def is_private_object(kind: str, place: Sequence[str | int]) -> bool:
    """Whether the object at this place is content as a whole. An item of a list never is."""
    return bool(place) and isinstance(place[-1], str) and _keys(kind, place)[-1] in _OPEN


def _keys(kind: str, place: Sequence[str | int]) -> list[str]:
    keys = [kind]
    steps = (step for step in place if isinstance(step, str))
    for step in steps:
        keys.append("config" if step == "team" else step)
        # Each agent of a team, and each provider, lies under a name that the user gives it.
        if step in ("team", "providers"):
            next(steps, None)
    return keys
