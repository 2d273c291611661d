"""GitLab's REST API, and the paths of a project's things in it."""

from collections.abc import Mapping

from tackroom.forges.credentials import Token
from tackroom.forges.gitlab.objects import Project
from tackroom.forges.http import ForgeHttp
from tackroom.forges.types import Issue, PullRequest
from tackroom.forges.wire import segment


class GitLabApi:
    """Addresses a project by its id. The old path of one that has moved redirects a read, but refuses a write."""

    def __init__(self, url: str, token: Token, environ: Mapping[str, str]) -> None:
        self.token = token.value
        self.source = token.source
        self.http = ForgeHttp(f"{url.rstrip('/')}/api/v4", self._authorise, environ, credential=token.source)
        self._ids: dict[str, int] = {}

    async def project(self, path: str) -> Project:
        found = await self.http.get(Project, f"/projects/{segment(path)}")
        self._ids[path] = found.id
        return found

    async def project_id(self, path: str) -> int:
        return self._ids.get(path) or (await self.project(path)).id

    async def root_of(self, path: str) -> str:
        return f"/projects/{await self.project_id(path)}"

    async def path_of(self, subject: Issue | PullRequest) -> str:
        kind = "issues" if isinstance(subject, Issue) else "merge_requests"
        return f"{await self.root_of(subject.repository)}/{kind}/{subject.number}"

    async def _authorise(self) -> Mapping[str, str]:
        # Every kind of token works in this header. PRIVATE-TOKEN takes none from OAuth.
        return {"Authorization": f"Bearer {self.token}"}
