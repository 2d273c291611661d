from contextlib import closing

from tackroom.control.plane import ControlPlane
from tackroom.control.projects.old_branches import delete_old_branches
from tackroom.sessions.opening import open_store
from tackroom.testing import say, shell
from tests.support.repos import git


async def test_only_closed_changes_lose_their_branch_and_one_that_is_reopened_goes_on(server):
    project = server.project(shell("echo one >> log"), say("Done."), shell("echo two >> log"), say("Again."))
    admin, clone = server.admin, server.home / "projects" / project.name
    still_open, rejected, revised = (admin.run(project)["session"] for _ in range(3))
    for session in (rejected, revised):
        admin.post(f"/changes/{session}/reject", commit=admin.get(f"/changes/{session}")["commit"])

    async def branches_left():
        with closing(open_store(server.home, None)) as store:
            await delete_old_branches(ControlPlane(store))
        return git(clone, "for-each-ref", "--format=%(refname:lstrip=3)", "refs/heads/tackroom").split()

    assert await branches_left() == [still_open]
    admin.post(f"/sessions/{revised}/messages", text="Go on")
    assert admin.at_rest(revised)["change"]["state"] == "ready"
    admin.post(f"/changes/{rejected}/reopen", commit=admin.get(f"/changes/{rejected}")["commit"])
    admin.merge(rejected)
    assert project.read("log") == "one"
    assert await branches_left() == sorted([still_open, revised])
    assert len(git(clone, "for-each-ref", "refs/tackroom/records").splitlines()) == 3
