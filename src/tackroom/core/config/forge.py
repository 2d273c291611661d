"""A project's forge, which is the site that has its issues and pull requests."""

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

    @property
    def secret_env(self) -> str | None:
        """The variable that holds its token or its App's key, if one is named."""
        return self.app.key_env if self.app else self.token_env


# Those that are known from a remote's address alone, and the variables that their own tools read a token from.
PUBLIC_FORGES: dict[ForgeKind, str] = {"github": "https://github.com", "gitlab": "https://gitlab.com"}
USUAL_VARIABLES = {"https://github.com": ("GH_TOKEN", "GITHUB_TOKEN"), "https://gitlab.com": ("GITLAB_TOKEN",)}
