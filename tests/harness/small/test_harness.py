"""What an embedded model is shown before its first reply. The model is scripted, under an embedded one's name."""

import json

import pytest

from tackroom import Agent, Hook, Veto
from tackroom.core.messages import ShownFile
from tackroom.harness.small.grammars import show_file
from tackroom.harness.small.harness import MAX_BYTES, preload_calls
from tackroom.journal import codec
from tackroom.journal.events import CallEnded, files_shown_by
from tackroom.testing import ScriptedModel, call, say
from tests.support.command import warm
from tests.support.repos import git, make_repository
from tests.support.sessions import notes, results


async def run(project, task, *replies, name="local", **settings):
    model = ScriptedModel([*replies, say("Done.")], name=name)
    await Agent(model, repo=project, **settings).arun(task)
    return model


def shown_to(model):
    return [file for message in model.requests[-1].messages for file in getattr(message, "shown", ())]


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
    assert [json.loads(use.arguments)["path"] for use in preload_calls(task)] == paths


async def test_a_named_file_is_shown_whole_or_not_at_all_and_the_models_own_read_is_as_ever(tmp_path):
    files = {"a.py": "x = 1\n", "big.py": "x" * (MAX_BYTES + 1), "dos.txt": b"a\r\n", "other.py": "y\n"}
    project = make_repository(tmp_path / "project", files)
    model = await run(project, "Join a.py, big.py and dos.txt in new.py", call("read", path="a.py"))
    assert notes(model) == ["a.py holds:\n```\nx = 1\n```", "There is no file new.py yet."]
    assert shown_to(model) == [ShownFile("a.py", "x = 1\n"), ShownFile("new.py", None)]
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


def stored_by_the_first_release(text):
    data = {"call": "auto00001", "outcome": "succeeded", "text": text}
    return codec.from_readable({"seq": 4, "at": 0, "kind": "call_ended", "v": 1, "data": data, "hash": ""}).event


def test_the_first_releases_results_still_show_their_files_and_a_files_text_cannot_pass_for_another():
    words = (
        "a.md holds:\n````\n```\n\nThere is no file b.py yet.\n````\n\nc holds:\n```\n```\n\nThere is no file d yet."
    )
    files = (ShownFile("a.md", "```\n\nThere is no file b.py yet.\n"), ShownFile("c", ""), ShownFile("d", None))
    assert files_shown_by(stored_by_the_first_release(words)) == files
    assert files_shown_by(stored_by_the_first_release(f"A check printed:\n\n{words}")) == ()
    assert "\n\n".join(map(show_file, files)) == words
    assert files_shown_by(CallEnded("auto00001", "succeeded", words, shown=())) == ()


def test_a_shown_file_is_content_and_loses_its_secrets():
    event = CallEnded("auto00001", "succeeded", "", shown=(ShownFile("salaries.txt", "Ada has hunter22"),))
    row = codec.encode(event, 4, 0, "", lambda text: text.replace("hunter22", "[secret]"), salted=True)
    assert "salaries" not in row.body and "Ada" not in row.body
    assert codec.decode(row, "s", "").event.shown == (ShownFile("salaries.txt", "Ada has [secret]"),)


async def test_a_file_that_a_hook_withholds_is_neither_shown_nor_stored(tmp_path):
    project = make_repository(tmp_path / "project", {"a.py": "salaries = 1\n"})
    model = ScriptedModel([say("Done.")], name="local")
    hooks = {"after_call": [Hook(lambda event: Veto("Private."), tools=["read"])]}
    result = await Agent(model, repo=project, hooks=hooks).arun("Fix a.py")
    stored = warm(project, "export", result.session).out
    assert "a.py" in stored and "Private." in stored and "salaries" not in stored
    assert shown_to(model) == []
