import asyncio

import pytest

from tackroom.core.errors import UsageError
from tackroom.core.grants import Grants, SetupStep
from tackroom.core.workspace import SetupResult
from tackroom.runtime import safe_files
from tests.runtime.helpers import FakeListener, echo, running, sh, step, unique_sleep, until
from tests.support.repos import commit, write_files

BUILD = SetupStep(
    "ls -A | grep -v git > ~/saw; mkdir node_modules out; cat calc.py > node_modules/dep; echo built > out/a;"
    " echo single > docs/version.txt; ln -s out/a link; echo spoiled > calc.py",
    inputs=("calc.py",),
)
MORE = SetupStep("cat out/a docs/version.txt > out/b; echo cached > ~/more", inputs=("docs/**",))
SHOW = "cat calc.py node_modules/* out/b link docs/version.txt ~/more ~/saw"
SHOWN = "VALUE = 1\nVALUE = 1\nbuilt\nsingle\nbuilt\nsingle\ncached\ncalc.py\ndocs\n"


async def set_up(workspace, egress_for=lambda step: None):
    """Whether each step was cached. `on_step` must have heard of just the others."""
    begun = []
    results = await workspace.set_up(egress_for, begun.append)
    assert begun == [result.step for result in results if not result.cached]
    assert all(result.cached or result.result.exit_code == 0 for result in results), results
    return [result.cached for result in results]


@pytest.mark.parametrize("backend", ["bwrap", "none"])
async def test_what_setup_leaves_is_shown_copy_on_write_and_is_in_no_snapshot(workspaces, repository, backend):
    write_files(repository, {"node_modules/users-own": "never seen"})
    grants = Grants(setup=(BUILD, MORE))
    first, second = [await workspaces.create(repository, backend=backend, grants=grants) for _ in range(2)]
    assert (await set_up(first), await sh(first, SHOW)) == ([False, False], SHOWN)
    await sh(first, "echo mine | tee node_modules/dep out/{a,b,c} docs/version.txt ~/more new")
    snapshot, paths = await first.snapshot("edit")
    async with first.fresh(snapshot) as fresh:
        assert (paths, await sh(fresh, SHOW)) == (("new",), SHOWN)
    assert await second.set_up(None, None) == (SetupResult(BUILD, True, None), SetupResult(MORE, True, None))
    assert await sh(second, SHOW) == SHOWN


async def test_a_step_runs_again_only_when_it_or_what_came_before_it_has_changed(workspaces, repository):
    async def cached(grants=Grants(setup=(BUILD, MORE))):  # noqa: B008
        return await set_up(await workspaces.create(repository, grants=grants))

    await cached()
    commit(repository, {"other.txt": ""})
    assert await cached() == [True, True]
    commit(repository, {"docs/notes.txt": "changed"})
    assert await cached() == [True, False]
    commit(repository, {"calc.py": "changed"})
    assert await cached() == [False, False]
    assert await cached(Grants(setup=(BUILD,), env={"A": "1"})) == [False]
    assert await cached(Grants(setup=(BUILD,), unreadable=("other.txt",))) == [False]
    commit(repository, {"out/tracked-now": ""})
    assert await cached(Grants(setup=(BUILD,))) == [False]


async def test_with_work_deleted_it_runs_again_on_the_base_and_not_on_the_agents_files(workspaces, repository, home):
    grants = Grants(setup=(BUILD, MORE))
    workspace = await workspaces.create(repository, grants=grants)
    await set_up(workspace)
    snapshot = await step(workspace, "echo VALUE = 2 > calc.py; echo mine > docs/version.txt")
    workspace = await workspaces.reopen(workspace, snapshot, grants=grants)
    assert (await set_up(workspace), await sh(workspace, "cat docs/version.txt")) == ([True, True], "mine\n")
    await workspace.close()
    safe_files.remove(home / "work")
    workspace = await workspaces.reopen(workspace, snapshot, grants=grants)
    assert (await set_up(workspace), await sh(workspace, SHOW)) == ([False, False], SHOWN.replace("1", "2", 1))


@pytest.mark.parametrize("backend", ["bwrap", "none"])
async def test_a_venv_that_setup_makes_is_on_the_path_and_imports_the_workspaces_code(workspaces, repository, backend):
    install = SetupStep("pwd > $(python -c 'import site; print(site.getsitepackages()[0])')/project.pth")
    grants = Grants(setup=(SetupStep("python3 -m venv --without-pip .venv"), install))
    workspace = await workspaces.create(repository, backend=backend, grants=grants)
    await set_up(workspace)
    assert await sh(workspace, "echo VALUE = 2 > calc.py; cd /; python -c 'import calc; print(calc.VALUE)'") == "2\n"


async def test_each_step_has_its_own_egress_listener_and_the_session_has_neither(workspaces, repository):
    probe = "{ : < /dev/tcp/127.0.0.1/8000; } 2>/dev/null && echo open >> seen || echo shut >> seen"
    grants = Grants(setup=(SetupStep(probe, net=("a",)), SetupStep(probe)))
    workspace = await workspaces.create(repository, grants=grants)
    await set_up(workspace, lambda step: FakeListener(echo) if step.net else None)
    assert await sh(workspace, f"{probe}; cat seen") == "open\nshut\nshut\n"


async def test_setup_neither_reads_nor_leaves_an_unreadable_path(workspaces, repository):
    making = SetupStep("mkdir out; cat docs/* > out/saw; git log -p | grep -c two >> out/saw; touch out/notes.txt")
    workspace = await workspaces.create(repository, grants=Grants(setup=(making,), unreadable=("notes.txt",)))
    await set_up(workspace)
    assert await sh(workspace, "ls out; cat out/saw") == "saw\n0\n"


async def test_two_at_once_run_a_step_once(workspaces, repository):
    grants = Grants(setup=(SetupStep("echo $RANDOM$RANDOM > made"),))
    both = [await workspaces.create(repository, grants=grants) for _ in range(2)]
    assert sorted(await asyncio.gather(*map(set_up, both))) == [[False], [True]]
    assert await sh(both[0], "cat made") == await sh(both[1], "cat made")


@pytest.mark.parametrize(
    ("failing", "ending"),
    [(SetupStep("touch half; exit 3"), (3, False)), (SetupStep("touch half; sleep 600", timeout=0.1), (None, True))],
)
async def test_a_failure_ends_the_setup_and_caches_nothing(workspaces, repository, failing, ending):
    workspace = await workspaces.create(repository, grants=Grants(setup=(BUILD, failing, MORE)))
    for first_is_cached in (False, True):
        first, second = await workspace.set_up(lambda step: None, lambda step: None)
        assert (first.cached, second.cached) == (first_is_cached, False)
        assert (second.result.exit_code, second.result.timed_out) == ending


async def test_a_step_that_is_cancelled_ends_and_caches_nothing(workspaces, repository, home):
    sleep = unique_sleep()
    workspace = await workspaces.create(repository, grants=Grants(setup=(SetupStep(f"touch half; {sleep}"),)))
    task = asyncio.create_task(set_up(workspace))
    await until(lambda: running(sleep))
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (running(sleep), [path.suffix for path in (home / "work/setup").iterdir()]) == (0, [".lock"])


async def test_an_input_that_matches_nothing_is_refused_before_any_step_runs(workspaces, repository):
    grants = Grants(setup=(BUILD, SetupStep("true", inputs=("requirments.txt",))))
    with pytest.raises(UsageError, match=r"'requirments\.txt', which matches no file"):
        await (await workspaces.create(repository, grants=grants)).set_up(None, None)
