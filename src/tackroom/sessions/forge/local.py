"""Finding the forge of a user's checkout, and where on it a pull request belongs."""

import subprocess
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from tackroom.config.load import trusted_forge
from tackroom.config.overrides import Overrides
from tackroom.core.config.forge import ForgeConfig
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.text import visible
from tackroom.core.workspace import Branch
from tackroom.forges.addresses import Address, forge_at, is_repository_path, issue_at, parse_address, repository_at
from tackroom.forges.connecting import connect, users_credential
from tackroom.forges.credentials import Token
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.types import PullRequest
from tackroom.journal.events import UserSaid
from tackroom.journal.state.session import State
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import Project
from tackroom.runtime.git.remote import fetch_branch, lacks_branch
from tackroom.sessions.forge.access import ForgeAccess
from tackroom.sessions.forge.announcing import Destination
from tackroom.sessions.forge.issues import read_issue, task_of

HOW_TO_DECLARE = "`forge: {kind: github, gitlab or gitea, url: ..., token_env: ...}` in tackroom.yaml"
_SSH_SECONDS = 10


@frozen
class HostedRemote:
    """A git remote that is a repository on a forge."""

    name: str
    config: ForgeConfig
    repository: str


@asynccontextmanager
async def as_user(config: ForgeConfig) -> AsyncIterator[ForgeAccess]:
    """Visit a forge with the credential of whoever runs the command."""
    credential = await off_loop(lambda: users_credential(config))
    forge = connect(config, credential)
    try:
        yield ForgeAccess(config, forge, credential.value if isinstance(credential, Token) else "")
    finally:
        await forge.close()


async def issue_as_task(
    home: Path,
    project: Project,
    url: str,
    own_words: UserSaid | None,
    overrides: Overrides,
    on_note: Callable[[str], None],
) -> UserSaid:
    """The message that `--issue` stands for."""
    config, repository, number = locate_issue(url, trusted_forge(home, project, overrides, on_note))
    async with as_user(config) as access:
        issue = await read_issue(access, repository, number)
        if not issue.is_open:
            on_note(f"{repository}#{number} is closed.")
        if issue.is_confidential:
            on_note("The issue is confidential. Read the change's commit messages before you push it.")
        if not await access.is_maintainer(repository, issue.author):
            on_note(f"{issue.author.login} has no write access there, so the agent gets their words as data.")
        task = await task_of(access, issue, await access.forge.comments(issue), own_words=own_words)
        for problem in access.problems:
            on_note(problem)
        return task


def locate_issue(url: str, declared: ForgeConfig | None) -> tuple[ForgeConfig, str, int]:
    """The forge, the repository and the number in an issue's address. No other host than a known forge is asked."""
    address = parse_address(url)
    wrong = f"'{visible(url)}' is not an issue's address, such as https://git.example.com/acme/shop/issues/7."
    if address is None or address.is_ssh:
        raise UsageError(wrong)
    config = forge_at(address, declared)
    if config is None:
        own = f"The manifest's is {declared.url}." if declared else f"If it is yours, declare it with {HOW_TO_DECLARE}."
        raise UsageError(f"{visible(url)} is not on a forge that tackroom knows, so nothing was sent there. {own}")
    found = issue_at(address, config)
    if found is None:
        raise UsageError(wrong)
    return config, *found


def hosted_remote(user: Git, name: str, declared: ForgeConfig | None, *, for_push: bool) -> HostedRemote | None:
    """The repository that a remote is, by its address as git uses it or, before any `insteadOf`, as it is written."""
    used = user.maybe("remote", "get-url", *(["--push"] if for_push else []), "--", name)
    written = (for_push and user.maybe("config", f"remote.{name}.pushurl")) or user.maybe(
        "config", f"remote.{name}.url"
    )
    for address in filter(None, map(parse_address, filter(None, (used, written)))):
        config = forge_at(_behind_alias(address), declared)
        if config and (repository := repository_at(address, config)):
            return HostedRemote(name, config, repository)
    return None


def _behind_alias(address: Address) -> Address:
    """People with several accounts give a host other names in their SSH configuration."""
    if address.is_ssh and forge_at(address, None) is None:
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(
                ["ssh", "-G", "--", address.host], input=b"", capture_output=True, timeout=_SSH_SECONDS
            )
            settings = dict(line.partition(" ")[::2] for line in done.stdout.decode(errors="replace").splitlines())
            return replace(address, host=settings.get("hostname", address.host))
    return address


async def remote_for(access: ForgeAccess, user: Git, pushed: HostedRemote, repository: str) -> str | None:
    """The name of a remote that fetches from this repository of the forge. Either may go by an old name."""
    remotes = await off_loop(lambda: _remotes_on_forge(user, pushed))
    for remote in remotes:
        if remote.repository.lower() == repository.lower():
            return remote.name
    path = (await access.forge.repository(repository)).path
    for remote in remotes:
        try:
            if (await access.forge.repository(remote.repository)).path == path:
                return remote.name
        except ForgeUnavailable:
            raise
        except ForgeError:
            continue
    return None


def _remotes_on_forge(user: Git, pushed: HostedRemote) -> list[HostedRemote]:
    names = dict.fromkeys([pushed.name, *user.text("remote").split()])
    found = (hosted_remote(user, name, pushed.config, for_push=False) for name in names)
    return [each for each in found if each and each.config == pushed.config]


async def fetch_target(access: ForgeAccess, user: Git, pushed: HostedRemote, request: PullRequest) -> Branch | None:
    """Fetch a pull request's target, and return it by its name here, such as origin/main. None: no remote has it."""
    remote = await remote_for(access, user, pushed, request.repository)
    tip = await off_loop(lambda: fetch_branch(user.directory, remote, request.base)) if remote else None
    return Branch(f"{remote}/{request.base}", tip) if tip else None


async def destination_of(
    access: ForgeAccess, state: State, user: Git, pushed: HostedRemote, branch: str, into: str | None
) -> Destination:
    """Where a new pull request goes. From a fork that is its parent, as on the forge's own pages."""
    if into is not None and not is_repository_path(into):
        raise UsageError(
            f"--into takes a repository's path on the forge, such as acme/shop, and not '{visible(into)}'."
        )
    head = await access.forge.repository(pushed.repository)
    remote, base = await off_loop(lambda: _upstream_of_target(state, user))
    followed = await off_loop(lambda: hosted_remote(user, remote, pushed.config, for_push=False)) if remote else None
    issue = state.forge.issue
    if into is None and followed and followed.config == pushed.config and followed.name != pushed.name:
        into = followed.repository
    if into is None and issue and issue.repository.lower() == head.path.lower():
        into = head.path
    path = into or head.parent or head.path
    target = head if path == head.path else await access.forge.repository(path)
    # A topic branch may never have been pushed, or only to the fork.
    if base and base != target.default_branch and await _lacks(access, user, pushed, target.path, base):
        base = None
    return Destination(
        repository=target.path, base=base or target.default_branch, head_repository=head.path, branch=branch
    )


async def _lacks(access: ForgeAccess, user: Git, pushed: HostedRemote, repository: str, branch: str) -> bool:
    remote = await remote_for(access, user, pushed, repository)
    return remote is not None and await off_loop(lambda: lacks_branch(user.directory, remote, branch))


def _upstream_of_target(state: State, user: Git) -> tuple[str | None, str | None]:
    """The remote that the change's target follows, and the target's name there."""
    base = state.base
    assert base
    for remote in user.text("remote").split():
        if base.target.startswith(f"refs/remotes/{remote}/"):
            return remote, base.target.removeprefix(f"refs/remotes/{remote}/")
    if base.branch is None:
        return None, None
    remote_name = user.maybe("config", f"branch.{base.branch}.remote")
    merge = user.maybe("config", f"branch.{base.branch}.merge")
    # A topic branch that was made from origin/main follows that. If it was pushed since, it is the target itself.
    if remote_name in (None, ".") or merge is None or user.commit(f"refs/remotes/{remote_name}/{base.branch}"):
        return remote_name, base.branch
    return remote_name, merge.removeprefix("refs/heads/")
