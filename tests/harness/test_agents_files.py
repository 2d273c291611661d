from tackroom.testing import call, say
from tests.support.repos import make_repository
from tests.support.sessions import results, scripted


async def test_a_folders_file_comes_once_with_the_first_call_there_and_the_nearest_last(tmp_path):
    files = {"a/AGENTS.md": "\ufeffOuter.\r\n", "a/b/AGENTS.md": "Inner.", "a/b/x": "x", "a/y": "y"}
    files |= {"c/AGENTS.md": b"caf\xe9", "d/AGENTS.md": "Hidden.", "d/z": "z"}
    project = make_repository(tmp_path / "project", files)
    reads = [call("read", path=path) for path in (f"{project}/a/b/x", "a/y", "d/z")]
    replies = *reads, call("write", path="c/new", content=""), say("Done.")
    agent, model = scripted(*replies, repo=project, permissions={"ask": "read(d/AGENTS.md)"})
    await agent.arun("Look")
    first, second, hidden, broken = results(model)
    assert first == (
        "1\tx\n\n[For files under a/, the project's a/AGENTS.md says:]\nOuter."
        "\n\n[For files under a/b/, the project's a/b/AGENTS.md says:]\nInner."
    )
    assert (second, hidden) == ("1\ty", "1\tz") and "c/AGENTS.md is not UTF-8" in broken
    assert "Outer" not in repr(model.requests[0].prompt)
