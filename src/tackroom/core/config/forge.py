"""A project's forge, which is the site that has its issues and pull requests, and what a journal keeps of them."""

from dataclasses import KW_ONLY
from typing import Literal

from tackroom.core.frozen import frozen

ForgeKind = Literal["github", "gitlab", "gitea"]
PullRequestState = Literal["open", "closed", "merged"]


@frozen
class GitHubApp:
    """A GitHub App, whose installation on a repository gives short-lived tokens."""

    # Its id or its client id.
    id: str
    # The variable that holds its private key, in PEM.
    key_env: str


@frozen
class ForgeConfig:
    """Where a forge is, and what to sign in with."""

    kind: ForgeKind
    # The address of its web pages, with no slash at the end. It may have a path, as in https://example.com/git.
    url: str
    _: KW_ONLY
    token_env: str | None = None
    app: GitHubApp | None = None
