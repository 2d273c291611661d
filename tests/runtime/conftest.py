import itertools
import shutil

import pytest

from tackroom.runtime.backends import backend_named
from tackroom.runtime.git.project import find_project
from tackroom.runtime.workspace.lifecycle import create_workspace, open_workspace
from tests.support.environment import require
from tests.support.repos import make_repository


class Workspaces:
    """Makes workspaces called s1, s2 and so on, and closes them when the test ends."""

    def __init__(self, home):
        self.home = home
        self.made = []
        self.notes = ()
        self._numbers = itertools.count(1)

    async def create(self, folder, *, dirty=False, backend="bwrap", **options):
        session, project = f"s{next(self._numbers)}", find_project(folder)
        workspace, self.notes = await create_workspace(
            self.home, session, project, backend_named(backend), dirty=dirty, **options
        )
        self.made.append(workspace)
        return workspace

    async def reopen(self, workspace, snapshot, session="s1", **options):
        await workspace.close()
        self.made.append(
            await open_workspace(self.home, session, workspace.base, snapshot, backend_named("bwrap"), **options)
        )
        return self.made[-1]

    def files(self, session="s1"):
        return self.home / "work/sessions" / session / "files"


@pytest.fixture
async def workspaces(home):
    require(shutil.which("bwrap"), "bubblewrap")
    maker = Workspaces(home)
    yield maker
    for workspace in maker.made:
        await workspace.close()


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path / "project", {"calc.py": "VALUE = 1\n", "docs/notes.txt": "one\ntwo\n"})
