"""The flags that a server cannot honour, each with its reason."""

from collections.abc import Mapping

from tackroom.cli.desks.desk import RunRequest
from tackroom.config.overrides import Changes
from tackroom.core.errors import UsageError
from tackroom.journal.events import UserSaid
from tackroom.sessions.commands import UserResponse

_IN_THE_MANIFEST = "There, the project's manifest decides that. Change it, and push."
_FIXED = "There, a session keeps the model, effort, checks and rules that it began with. Start a new one."


def _refuse(flags: Mapping[str, tuple[object, str]]) -> None:
    for flag, (given, reason) in flags.items():
        if given:
            raise UsageError(f"{flag} does not work on a server. {reason}")


def require_servable_run(asked: RunRequest) -> None:
    flags = asked.flags
    allows = any(rule.decision == "allow" for rule in flags.rules)
    _refuse(
        {
            "--allow": (allows, "There, only the manifest grants anything, once an admin has trusted it."),
            "--dirty": (asked.dirty, "It starts from the project's branch, and cannot see your files. Push them."),
            "--trust": (flags.trust, "There, an admin trusts a manifest, in the console."),
            "--manifest": (flags.manifest is not None, "It reads the manifest on the project's branch. Push yours."),
            "--may-change": (flags.may_change, _IN_THE_MANIFEST),
            "--sandbox": (flags.sandbox is not None, _IN_THE_MANIFEST),
            "--image": (flags.image is not None, _IN_THE_MANIFEST),
            "--guest": (flags.guest is not None, _IN_THE_MANIFEST),
            "--guest-login": (flags.guest_login is not None, "Your login stays here. The project's secrets pay there."),
        }
    )
    require_text_alone(asked.said)


def require_text_alone(said: UserSaid) -> None:
    _refuse({"--attach with an image": (said.images, "It takes text alone. Put the image in the project, and push.")})


def require_servable_changes(changes: Changes) -> None:
    rules = {rule.source: (True, _FIXED) for rule in changes.rules}
    _refuse({"--model": (changes.model is not None, _FIXED), "--check": (changes.checks, _FIXED), **rules})
    _refuse({"--effort": (changes.effort, _FIXED), "--may-change": (changes.may_change, _IN_THE_MANIFEST)})


def require_servable_reply(reply: UserResponse) -> None:
    _refuse(
        {
            "--by": (reply.by is not None, "There, your token says who you are."),
            "--always=project": (reply.standing == "project", "There, that is an `allow` in the project's manifest."),
        }
    )


def require_unforced(force: bool) -> None:
    _refuse({"--force": (force, "It merges only what was checked and not rejected. Send the change back instead.")})
