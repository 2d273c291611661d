"""Commands, jobs and files, on both backends."""

import asyncio
import os
import shutil

import pytest

from tackroom.core.backend import SandboxSpec
from tackroom.core.sandbox import CommandResult, Match, Output, SandboxRefusal, SearchResult, Skipped
from tackroom.core.tool import CallContext
from tackroom.harness.tools.reading import SEARCH
from tackroom.runtime.backends import backend_named
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.supervisor.main import MAX_JOBS
from tackroom.runtime.supervisor.output import MAX_SAVED, MAX_SAVED_IN_ALL
from tests.runtime.helpers import running, sh, unique_sleep, until
from tests.support.environment import require
from tests.support.repos import write_files


@pytest.fixture
def files(tmp_path):
    return write_files(tmp_path / "files", {})


@pytest.fixture(params=["bwrap", "none"])
async def sandbox(request, tmp_path, files):
    require(request.param == "none" or shutil.which("bwrap"), "bubblewrap")
    spec = SandboxSpec(tmp_path / "project", files, tmp_path / "state")
    sandbox = RunningSandbox(backend_named(request.param), spec, ignore="*.cache\n", search_seconds=5)
    yield sandbox
    await sandbox.close()


async def refusal(request):
    with pytest.raises(SandboxRefusal) as caught:
        await request
    return caught.value.code


async def test_a_command_gives_its_exit_code_and_both_streams_in_order(sandbox):
    result = await sandbox.run("echo a; echo b >&2; printf 'c\\0\\xff'; exit 7", timeout=60, keep=100)
    assert result == CommandResult(7, Output("a\nb\nc\0\ufffd"))


async def test_death_by_a_signal_is_128_and_its_number(sandbox):
    assert await sandbox.run("kill -9 $$", timeout=60, keep=100) == CommandResult(137, Output(""))


async def test_a_command_returns_when_its_shell_exits_and_what_it_left_runs_on(sandbox):
    sleep = unique_sleep()
    assert await sh(sandbox, f"{sleep} & echo hi") == "hi\n"
    await until(lambda: running(sleep) == 1)
    await sandbox.close()
    await until(lambda: running(sleep) == 0)


def stubborn(sleep):
    return f"trap '' TERM; (setsid {sleep} &); (setsid env -i {sleep} >/dev/null 2>&1 &); echo begun; {sleep}"


async def test_a_timeout_ends_every_descendant_and_keeps_the_output(sandbox):
    sleep, bystander = unique_sleep(), unique_sleep()
    await sh(sandbox, f"{bystander} &")
    result = await sandbox.run(stubborn(sleep), timeout=2, keep=100)
    assert result == CommandResult(None, Output("begun\n"), timed_out=True)
    await until(lambda: running(sleep) == 0)
    assert running(bystander) == 1


async def test_a_cancel_ends_every_descendant_and_returns_the_output(sandbox):
    sleep = unique_sleep()
    task = asyncio.create_task(sandbox.run(stubborn(sleep), timeout=600, keep=100))
    await until(lambda: running(sleep) == 3)
    task.cancel()
    assert await task == CommandResult(None, Output("begun\n"))
    await until(lambda: running(sleep) == 0)


@pytest.mark.parametrize(
    "command",
    [
        "cat",
        "read -p 'Password: ' secret",
        "read secret < /dev/tty",
        "git init -q && git -c user.name=a -c user.email=a@b commit --allow-empty",
        "git -p help -a",
        "python3 -c 'import getpass; getpass.getpass()'",
    ],
)
async def test_a_command_that_wants_a_person_ends_by_itself(sandbox, command):
    assert not (await sandbox.run(command, timeout=60, keep=100)).timed_out


async def test_each_command_starts_afresh_in_the_root(sandbox):
    await sandbox.run("export LEFT=1; mkdir gone; cd gone; rmdir ../gone; exit 3", timeout=60, keep=100)
    assert await sh(sandbox, 'echo "$PWD [$LEFT] $#"') == f"{sandbox.root} [] 0\n"


async def test_a_command_may_be_longer_than_an_argument_can(sandbox):
    assert await sh(sandbox, f"wc -c <<'END'\n{'x' * 500_000}\nEND") == "500001\n"
    assert await refusal(sandbox.run("echo \0", timeout=60, keep=100)) == "EINVAL"


async def test_a_closed_pipe_ends_its_writer_quietly(sandbox):
    assert await sh(sandbox, "yes | head -1") == "y\n"


async def test_commands_overlap(sandbox):
    waiting = asyncio.create_task(sh(sandbox, "until [ -e go ]; do sleep 0.01; done; echo first"))
    await asyncio.sleep(0)
    assert [await sh(sandbox, "touch go; echo second"), await waiting] == ["second\n", "first\n"]


async def test_a_server_started_as_a_job_serves_the_next_command(sandbox):
    job = await sandbox.start_job("python3 -m http.server 0 --bind 127.0.0.1")
    printed = ""
    while "port" not in printed or not printed.endswith("\n"):
        result = await sandbox.poll_job(job, wait=0.1, keep=1000)
        assert result.exit_code is None
        printed += result.output.head
    url = f"http://127.0.0.1:{printed.split('port ')[1].split()[0]}"
    assert await sh(sandbox, f"python3 -c 'import urllib.request as u; print(u.urlopen(\"{url}\").status)'") == "200\n"
    stopped = await sandbox.stop_job(job, keep=1000)
    assert (stopped.exit_code, "GET /" in stopped.output.head, "Serving" in stopped.output.head) == (None, True, False)


async def test_a_job_that_ends_gives_its_exit_code_and_its_output_once(sandbox):
    job = await sandbox.start_job("echo done; exit 4")
    assert await sandbox.poll_job(job, wait=60, keep=100) == CommandResult(4, Output("done\n"))
    assert await sandbox.stop_job(job, keep=100) == CommandResult(4, Output(""))
    assert await refusal(sandbox.poll_job("9", wait=0, keep=100)) == "ESRCH"


async def test_stopping_a_job_ends_what_its_shell_left_behind(sandbox):
    sleep = unique_sleep()
    job = await sandbox.start_job(f"{sleep} &")
    await sandbox.poll_job(job, wait=60, keep=100)
    await until(lambda: running(sleep) == 1)
    await sandbox.stop_job(job, keep=100)
    await until(lambda: running(sleep) == 0)


async def test_jobs_are_limited_in_number_and_an_ended_one_makes_room(sandbox):
    jobs = [await sandbox.start_job("sleep 3000") for _ in range(MAX_JOBS)]
    assert await refusal(sandbox.start_job("true")) == "EAGAIN"
    await sandbox.stop_job(jobs[3], keep=0)
    assert (await sandbox.poll_job(await sandbox.start_job("true"), wait=60, keep=0)).exit_code == 0


async def test_jobs_end_with_the_sandbox(sandbox):
    sleep = unique_sleep()
    job = await sandbox.start_job(stubborn(sleep))
    await until(lambda: running(sleep) == 3)
    await sandbox.close()
    await until(lambda: running(sleep) == 0)
    assert await refusal(sandbox.poll_job(job, wait=0, keep=100)) == "ESRCH"


async def test_long_output_keeps_its_head_and_tail_and_is_saved_whole(sandbox, files):
    whole = "".join(f"{n}\n" for n in range(1, 100_001))
    output = (await sandbox.run("seq 100000", timeout=60, keep=20)).output
    assert output == Output(whole[:10], len(whole) - 20, whole[-10:], output.saved, len(whole))
    assert await sandbox.read(output.saved, limit=1 << 20) == whole.encode()
    assert os.listdir(files) == []


async def test_output_is_not_cut_inside_a_character(sandbox):
    output = (await sandbox.run("printf '€%.0s' {1..100}", timeout=60, keep=16)).output
    assert (output.head, output.omitted, output.tail) == ("€€", 288, "€€")


async def test_endless_output_takes_bounded_memory_and_disk(sandbox):
    for _ in range(6):
        output = (await sandbox.run("yes | head -c 200000000", timeout=120, keep=8)).output
        assert output == Output("y\ny\n", 200_000_000 - 8, "y\ny\n", output.saved, MAX_SAVED)
    assert await sh(sandbox, f"cat {os.path.dirname(output.saved)}/* | wc -c") == f"{MAX_SAVED_IN_ALL}\n"
    assert int(await sh(sandbox, "awk '/VmHWM/ {print $2}' /proc/$PPID/status")) < 100_000
    assert (await sandbox.run("yes", timeout=0.3, keep=8)).timed_out


async def test_writing_makes_folders_keeps_the_mode_and_follows_a_link(sandbox, files):
    write_files(files, {"run.sh": "#!/bin/sh\n"})
    (files / "link").symlink_to("run.sh")
    await sandbox.write("a/b/new.bin", bytes(range(256)) * 9000)
    await sandbox.write("link", b"#!/bin/bash\n")
    assert await sandbox.read(f"{sandbox.root}/a/b/new.bin", limit=1 << 22) == bytes(range(256)) * 9000
    assert await sh(sandbox, "stat -c '%a %s' run.sh; readlink link") == "755 12\nrun.sh\n"
    assert await sandbox.list(".") == ("a/", "link", "run.sh")


async def test_what_cannot_be_read_or_written_is_refused_by_name(sandbox):
    await sh(sandbox, "mkdir folder; mkfifo fifo; echo 12345 > file; touch $'\\xff'")
    requests = [
        *(
            sandbox.read(path, limit=5)
            for path in ("missing", "folder", "fifo", "/dev/zero", "file", "a\0", "a" * 5000)
        ),
        *(sandbox.write(path, b"") for path in ("folder", "fifo", "file/under")),
        sandbox.list("file"),
    ]
    assert [await refusal(request) for request in requests] == [
        *("ENOENT", "EISDIR", "EINVAL", "EINVAL", "EFBIG", "EINVAL", "ENAMETOOLONG"),
        *("EISDIR", "EINVAL", "ENOTDIR", "ENOTDIR"),
    ]
    assert await sandbox.list("") == ("fifo", "file", "folder/", "\ufffd")


async def test_search_skips_binary_and_ignored_files_and_enters_nested_repositories(sandbox, files):
    write_files(files, {".gitignore": "out/\n", "a.py": "x\r\nneedle\r\n", "lib/b.ts": "needle", "out/c": "needle"})
    write_files(files, {"d.bin": b"\0needle", "e.cache": "needle"})
    await sh(sandbox, "git init -q lib; mkfifo fifo; ln -s a.py link")
    first, second = Match("a.py", 2, "needle"), Match("lib/b.ts", 1, "needle")

    async def search(path=".", glob=None, limit=10):
        found = await sandbox.search("ne+dle$", path=path, glob=glob, limit=limit)
        return SearchResult(found.matches, found.truncated)

    assert await search() == await search(limit=2) == await search(glob="*.{py,ts}") == SearchResult((first, second))
    assert await search(limit=1) == SearchResult((first,), truncated=True)
    assert await search("lib") == await search(glob="*.ts") == await search(glob="lib/**") == SearchResult((second,))
    assert await search("out") == await search("out/c") == SearchResult((Match("out/c", 1, "needle"),))
    assert await refusal(search("missing")) == "ENOENT"
    assert await refusal(sandbox.search("(", path=".", glob=None, limit=1)) == "EINVAL"


async def test_search_enters_a_submodule_and_counts_what_it_skips(sandbox, files):
    write_files(files, {"lib/a.txt": "needle", **{f"{number:02}.bin": b"\0" for number in range(25)}})
    commit = "git -C lib add . && git -C lib -c user.name=A -c user.email=a@example.com commit -qm one"
    await sh(sandbox, f"git init -q . && git init -q lib && {commit} && git add lib")
    found = await sandbox.search("needle", path=".", glob=None, limit=10)
    assert found.matches == (Match("lib/a.txt", 1, "needle"),)
    assert found.skipped == (Skipped("binary", 25, tuple(f"{number:02}.bin" for number in range(20))),)


async def test_a_catastrophic_pattern_is_stopped_and_holds_up_nothing(sandbox, files):
    write_files(files, {"a.txt": "a" * 80 + "b"})
    search = asyncio.create_task(refusal(sandbox.search("(a+)+$", path=".", glob=None, limit=1)))
    assert (await sh(sandbox, "echo alive"), await search) == ("alive\n", "ETIMEDOUT")


async def test_the_model_is_told_when_a_search_ran_out_of_time_after_some_matches(sandbox, files):
    write_files(files, {"a.txt": "a", "b.txt": "a" * 80 + "b"})
    context = CallContext("session", "key", sandbox, hidden=lambda _: False)
    found = await SEARCH.run({"pattern": "(a+)+$", "path": "."}, context)
    assert found.text.startswith("a.txt:1:a\n[The search was stopped before its end.")
