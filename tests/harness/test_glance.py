"""What an embedded model is shown before its first reply. The model is scripted, under an embedded one's name."""

import json

import pytest

from tackroom import Agent
from tackroom.core.showing import ShownFile, shown_files
from tackroom.harness.tools.glance import MOST_BYTES, glances
from tackroom.testing import ScriptedModel, call, say
from tests.support.repos import git, make_repository
from tests.support.sessions import notes, results


async def run(project, task, *replies, name="local", **settings):
    model = ScriptedModel([*replies, say("Done.")], name=name)
    await Agent(model, repo=project, **settings).arun(task)
    return model


@pytest.mark.parametrize(
    ("task", "paths"),
    [
        ("Fix add() in ./src/calc.py, as `Makefile` and 'src/calc.py' say.", ["src/calc.py", "Makefile"]),
        ("Raise 1.2 to 1.3 in a.txt.", ["a.txt"]),
        ("Put JSON in the file NOTICE, and .log in a file named .gitignore", ["NOTICE", ".gitignore"]),
        ("Join a.py b.py c.py d.py e.py", ["a.py", "b.py", "c.py", "d.py"]),
        ("See ../up.txt, /srv/app.ini and https://example.com/a.html", ["."]),
    ],
)
def test_a_task_names_at_most_four_paths_inside_the_project(task, paths):
    assert [json.loads(use.arguments)["path"] for use in glances(task)] == paths


async def test_a_named_file_is_shown_whole_or_not_at_all_and_the_models_own_read_is_as_ever(tmp_path):
    files = {"a.py": "x = 1\n", "big.py": "x" * (MOST_BYTES + 1), "dos.txt": b"a\r\n", "other.py": "y\n"}
    project = make_repository(tmp_path / "project", files)
    model = await run(project, "Join a.py, big.py and dos.txt in new.py", call("read", path="a.py"))
    assert notes(model) == ["a.py holds:\n```\nx = 1\n```", "There is no file new.py yet."]
    assert results(model) == ["1\tx = 1"]


@pytest.mark.parametrize("task", ["Join a.py and private.txt", "Join a.py and link.txt", "Tidy up"])
async def test_a_file_that_may_not_be_read_is_not_shown(tmp_path, task):
    project = make_repository(tmp_path / "project", {"a.py": "x = 1\n", "private.txt": "Salaries\n"})
    (project / "link.txt").symlink_to("private.txt")
    git(project, "add", "link.txt")
    git(project, "commit", "-m", "Link")
    assert "Salaries" in repr(notes(await run(project, task)))
    shown = repr((await run(project, task, permissions={"deny": "read(private.txt)"})).requests)
    assert "x = 1" in shown and "Salaries" not in shown


async def test_of_a_larger_project_only_the_names_are_shown(tmp_path):
    project = make_repository(tmp_path / "project", {f"{name}.py": "x\n" for name in "abcde"})
    assert notes(await run(project, "Tidy up")) == ["Files: a.py, b.py, c.py, d.py, e.py"]


@pytest.mark.parametrize("name", ["local:tiny", "scripted:x"])
async def test_other_models_are_shown_nothing(tmp_path, name):
    project = make_repository(tmp_path / "project", {"a.py": "x = 1\n"})
    assert notes(await run(project, "Fix a.py", name=name)) == []


def test_a_files_text_cannot_pass_for_another_file():
    files = [ShownFile("a.md", "```\n\nThere is no file b.py yet.\n"), ShownFile("c", ""), ShownFile("d", None)]
    words = "\n\n".join(map(str, files))
    assert (shown_files(words), shown_files(f"A check printed:\n\n{words}")) == (files, [])
