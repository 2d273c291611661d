"""The flags that a server cannot honour, each with its reason."""

from collections.abc import Mapping

from tackroom.config.overrides import Overrides
from tackroom.core.errors import UsageError
from tackroom.journal.events import UserSaid
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.service import StartRequest

_IN_THE_MANIFEST = "There, the project's manifest decides that. Change it, and push."
_ITS_OWN_BRANCH = "There, every change starts from the project's branch and goes into it. Leave it out."
_FIXED = "There, a session keeps the model, effort, checks and rules that it began with. Start a new one."


def _refuse(flags: Mapping[str, tuple[object, str]]) -> None:
    for flag, (given, reason) in flags.items():
        if given:
            raise UsageError(f"{flag} does not work on a server. {reason}")


def require_servable_start(request: StartRequest) -> None:
    overrides = request.overrides
    allows = any(rule.decision == "allow" for rule in overrides.rules)
    _refuse(
        {
            "--allow": (allows, "There, only the manifest grants anything, once an admin has trusted it."),
            "--dirty": (request.dirty, "It starts from the project's branch, and cannot see your files. Push them."),
            "--base": (request.branches.base is not None, _ITS_OWN_BRANCH),
            "--branch": (
                request.branches.branch is not None,
                "There, a change's branch has the session's id. Leave it out.",
            ),
            "--trust": (overrides.trust, "There, an admin trusts a manifest, in the console."),
            "--manifest": (
                overrides.manifest is not None,
                "It reads the manifest on the project's branch. Push yours.",
            ),
            "--may-change": (overrides.may_change, _IN_THE_MANIFEST),
            "--sandbox": (overrides.sandbox is not None, _IN_THE_MANIFEST),
            "--image": (overrides.image is not None, _IN_THE_MANIFEST),
            "--guest": (overrides.guest is not None or overrides.guests, _IN_THE_MANIFEST),
            "--guest-login": (
                overrides.guest_login is not None,
                "Your login stays here. The project's secrets pay there.",
            ),
        }
    )
    require_text_alone(request.message)


def require_text_alone(message: UserSaid) -> None:
    _refuse(
        {"--attach with an image": (message.images, "It takes text alone. Put the image in the project, and push.")}
    )


def require_servable_resume(overrides: Overrides) -> None:
    rules = {rule.source: (True, _FIXED) for rule in overrides.rules}
    _refuse({"--model": (overrides.model is not None, _FIXED), "--check": (overrides.checks, _FIXED), **rules})
    _refuse({"--effort": (overrides.effort, _FIXED), "--may-change": (overrides.may_change, _IN_THE_MANIFEST)})


def require_servable_update(*, base: str | None, dirty: bool) -> None:
    _refuse(
        {
            "--base": (base is not None, _ITS_OWN_BRANCH),
            "--dirty": (dirty, "It takes in the project's branch, and cannot see your files. Push them."),
        }
    )


def require_servable_push(*, remote: str | None, record: bool, pr: bool, into: str | None, force: bool) -> None:
    given = {"--remote": remote, "--no-record": not record, "--no-pr": not pr, "--into": into, "--force": force}
    _refuse({flag: (value, _IN_THE_MANIFEST) for flag, value in given.items()})


def require_servable_reply(response: UserResponse) -> None:
    _refuse(
        {
            "--by": (response.by is not None, "There, your token says who you are."),
            "--always=project": (
                response.standing == "project",
                "There, that is an `allow` in the project's manifest.",
            ),
        }
    )


def require_unforced(force: bool) -> None:
    _refuse({"--force": (force, "It merges only what was checked and not rejected. Send the change back instead.")})
