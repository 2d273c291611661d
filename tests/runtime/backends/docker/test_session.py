from tackroom import Agent
from tackroom.testing import ScriptedModel, call, say, shell
from tests.contract.changes import judged
from tests.support.repos import git, make_repository
from tests.support.sessions import results


def test_a_session_in_a_container_is_set_up_checked_and_ends_on_a_branch(docker, tmp_path):
    project = make_repository(tmp_path / "project", {"calc.py": "VALUE = 1\n", "old.txt": ""})
    setup = "python3 -m venv --without-pip .venv && echo 'WANTED = 2' >$(echo .venv/lib/*/site-packages)/wanted.py"
    replies = [call("edit", path="calc.py", old="1", new="2"), shell("rm old.txt; command -v python"), say("Done.")]
    model = ScriptedModel(replies)
    check = "python -c 'import calc, wanted; assert calc.VALUE == wanted.WANTED'"
    agent = Agent(model, repo=project, sandbox="docker", runtime={"image": docker, "setup": [setup]}, checks=[check])
    result = agent.run("Make it 2.")
    assert (result.status, result.verdict, list(result.changed_files)) == (
        "finished",
        "accepted",
        ["calc.py", "old.txt"],
    )
    assert "/sandbox/project/.venv/bin/python" in results(model)[1]
    assert git(project, "show", f"{result.branch}:calc.py") == "VALUE = 2"


def test_in_a_container_a_build_follows_its_sources_and_a_check_may_mend_nothing(docker, tmp_path):
    project = make_repository(tmp_path / "project", {"src.js": "good\n", "notes.txt": "", ".gitignore": "dist\n"})
    settings = {"sandbox": "docker", "runtime": {"image": docker, "setup": ["mkdir dist && cp src.js dist"]}}
    broken = judged(project, {"src.js": "bad\n"}, "grep good dist/src.js", **settings)
    assert (broken.verdict, len(broken.proof.rebuilt)) == ("rejected", 1)
    mended = judged(project, {"notes.txt": "bad\n"}, "grep good dist/src.js", "echo good > notes.txt", **settings)
    assert ([check.outcome for check in mended.checks], mended.proof.rebuilt) == (["passed", "failed"], ())
