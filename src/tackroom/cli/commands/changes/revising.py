"""`changes update`, `revise`, `reject` and `reopen`: what a reviewer does with a change other than take it."""

from functools import partial
from typing import Annotated

import typer

from tackroom.cli import options as o
from tackroom.cli.commands.changes.deciding import carry_out, print_confirmation
from tackroom.cli.services import open_service


def update(
    session: o.Session,
    base: Annotated[str | None, typer.Option(metavar="BRANCH", help="Make this the change's target.")] = None,
    dirty: Annotated[bool, typer.Option("--dirty", help="Take in your uncommitted work too.")] = False,
    pr: Annotated[bool, typer.Option(help="If it has a pull request: take in its feedback, push and reply.")] = True,
    commit: o.Commit = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Take in the target, people's commits, review comments and failed CI jobs. The agent revises where it must."""
    from tackroom.cli.render.live import LiveView

    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    view = LiveView(service, as_json=as_json)
    view.follow(partial(service.update, found, commit=commit, base=base, dirty=dirty, with_request=pr))


def revise(
    session: o.Session,
    message: Annotated[str, typer.Argument(help="What to change. `-` reads it from stdin.")],
    commit: o.Commit = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Send the change back with a comment. It is updated, the agent goes on, and the checks run again."""
    from tackroom.cli.render.live import LiveView

    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    text = o.message_of(message)
    LiveView(service, as_json=as_json).follow(lambda callbacks: service.revise(found, callbacks, text, commit=commit))


def reject(
    session: o.Session,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="For the record.")] = "",
    commit: o.Commit = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Delete the branch, unless it has commits of yours. `changes reopen` brings the change back."""
    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    confirmation = carry_out(service, service.reject(found, reason, commit=commit))
    print_confirmation(service, found, confirmation, as_json=as_json)


def reopen(
    session: o.Session,
    commit: o.Commit = None,
    repo: o.Repo = None,
    project: o.ProjectName = None,
    server: o.Server = None,
    as_json: o.Json = False,
) -> None:
    """Take a rejection back, and restore the branch."""
    service = open_service(server, repo, project)
    found = o.wait(service.find(session))
    print_confirmation(service, found, carry_out(service, service.reopen(found, commit=commit)), as_json=as_json)
