"""The Harbor adapter, with Harbor's own classes and a scripted model."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tackroom.core.model import Price, Usage
from tackroom.core.sandbox import Match, SandboxRefusal
from tackroom.evals.harbor.container import HarborContainer
from tackroom.evals.harbor.session import model_of
from tackroom.testing import call, reply, write_script
from tests.evals.harbor.boxed import execute_in
from tests.support.command import tackroom
from tests.support.environment import require_service
from tests.support.repos import write_files

ROOT = Path(__file__).parents[3]
HARBOR = ROOT / ".venv/harbor/bin/python"


def trial(folder, *replies, steps=10):
    require_service(HARBOR.exists(), "Harbor; run .ci/export-tools")
    write_files(folder / "app", {"calc.py": "def add(a, b):\n    return a - b\n"})
    model = write_script(folder / "script.json", replies, price=Price(1, 2))
    words = [HARBOR, Path(__file__).with_name("in_harbor.py"), folder, model, str(steps)]
    return json.loads(subprocess.check_output(words, env=os.environ | {"PYTHONPATH": str(ROOT / "src")}))


def test_the_harness_changes_the_container_and_harbor_gets_its_usage_and_trajectory(tmp_path):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/trajectory.json").symlink_to(tmp_path / "elsewhere")
    edit, test = call("edit", path="calc.py", old="a - b", new="a + b"), call("shell", command="pwd; grep return *.py")
    seen = trial(tmp_path, reply(edit, test), reply(text="Done.", usage=Usage(1000, 50)))
    assert "a + b" in (tmp_path / "app/calc.py").read_text() and not (tmp_path / "elsewhere").exists()
    results = [
        each["content"]
        for step in seen["trajectory"]["steps"]
        for each in (step["observation"] or {}).get("results", ())
    ]
    assert results[-1] == "/app\n    return a + b\n[exit code 0]" and seen["error"] == "None"
    context, totals = seen["context"], seen["trajectory"]["final_metrics"]
    assert context["n_input_tokens"] == totals["total_prompt_tokens"] > 1000 and seen["agent"]["name"] == "tackroom"
    assert context["cost_usd"] == pytest.approx((context["n_input_tokens"] + 2 * context["n_output_tokens"]) / 1e6)
    assert context["metadata"] == {"status": "finished", "reason": None, "steps": 2}
    tackroom(tmp_path, "verify", "agent/record.jsonl", code=0)


def test_when_time_is_up_the_command_ends_and_the_cost_is_still_told(tmp_path):
    seen = trial(tmp_path, call("shell", command="echo $$ >pid; touch time-is-up; sleep 50"))
    assert seen["error"] == "CancelledError('')" and seen["context"]["cost_usd"] > 0
    assert not is_running((tmp_path / "app/pid").read_text())


def test_a_failure_of_the_model_is_an_error_and_a_limit_is_not(tmp_path):
    assert "no reply for step 2" in trial(tmp_path, call("read", path="calc.py"))["error"]
    seen = trial(tmp_path, call("read", path="calc.py"), steps=1)
    assert (seen["error"], seen["context"]["metadata"]["reason"]) == ("None", "steps")


def is_running(pid):
    command = Path(f"/proc/{pid.strip()}/cmdline")
    return command.exists() and bool(command.read_bytes())


@pytest.fixture
async def container(tmp_path):
    async def execute(command):
        return (await execute_in(tmp_path, command))[1]

    return await HarborContainer.open(execute)


async def test_files_keep_every_byte_and_their_names_stay_text(container, tmp_path):
    name, data = "-a dir/it's $(touch x)\n.bin", bytes(range(256)) * 800
    await container.write(name, data)
    assert (tmp_path / "app" / name).read_bytes() == data == await container.read(name, limit=len(data))
    assert await container.list("") == ("-a dir/",)
    os.mkfifo(tmp_path / "app/fifo")
    for path, code in ((name, "EFBIG"), ("gone", "ENOENT"), ("-a dir", "EISDIR"), ("fifo", "EIO")):
        with pytest.raises(SandboxRefusal) as refused:
            await container.read(path, limit=10)
        assert refused.value.code == code


async def test_commands_are_bounded_in_output_and_time_and_jobs_go_on(container):
    long = await container.run("seq 10000; exit 3", timeout=30, keep=12)
    assert (long.exit_code, long.output.head, long.output.tail) == (3, "1\n2\n3\n", "10000\n")
    assert len(await container.read(long.output.saved, limit=10**6)) == long.output.omitted + 12
    slow = await container.run("sleep 50 & echo $!; wait", timeout=1, keep=100)
    assert slow.timed_out and not is_running(slow.output.head)
    job = await container.start_job("echo one; until [ -e go ]; do sleep 0.02; done; echo two")
    first = await container.poll_job(job, wait=0.2, keep=100)
    await container.write("go", b"")
    last = await container.poll_job(job, wait=30, keep=100)
    assert (first.exit_code, last.exit_code, first.output.head + last.output.head) == (None, 0, "one\ntwo\n")


async def test_search_takes_a_pattern_a_glob_and_a_limit(container, tmp_path):
    write_files(tmp_path / "app", {"a/x.py": "no\nid 12\nid 13\n", "b.txt": "id 1\n", ".git/c.py": "id 2\n"})
    found = await container.search(r"id \d+", path="", glob="*.py", limit=1)
    assert (found.matches, found.truncated) == ((Match("a/x.py", 2, "id 12"),), True)
    for pattern, path in (("(", ""), ("x", "gone")):
        with pytest.raises(SandboxRefusal):
            await container.search(pattern, path=path, glob=None, limit=5)


async def test_search_says_what_it_passed_over(container, tmp_path):
    write_files(tmp_path / "app", {"a.txt": "id\n", "b.bin": b"id\0", "empty": "", "node_modules/c.js": "id\n"})
    (tmp_path / "app/link").symlink_to("a.txt")
    found = await container.search("id", path=".", glob=None, limit=5)
    assert {each.reason: each.paths for each in found.skipped} == {
        "ignored": ("node_modules/",),
        "binary": ("b.bin",),
        "link": ("link",),
    }


def test_models_are_named_as_harbor_names_them():
    names = ["anthropic/a", "openrouter/b/c:free", "mistral/d", "local:owner/e", "local"]
    assert [*map(model_of, names)] == ["anthropic:a", "openrouter:b/c:free", "litellm:mistral/d", *names[3:]]
