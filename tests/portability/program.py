"""All that an agent without a sandbox does, as one program. It needs only tackroom, so it can be run on any system.

    python program.py EMPTY_FOLDER

With `--without-posix`, it first takes from Python what only POSIX systems have, in each of its processes.
"""

import asyncio
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

FOLDER = Path(sys.argv[1]).resolve()
FLAGS = [each for each in sys.argv if each == "--without-posix"]
TEXT = "Gebühren € 日本"


def remove_posix():
    for name in ("fcntl", "termios", "tty", "pty", "pwd", "grp", "resource"):
        sys.modules[name] = None
    # Nor may it need an extra.
    sys.modules["onnxruntime"] = None
    absent = {
        os: "getuid geteuid getgid getegid uname fork killpg setsid getpgid sysconf statvfs fwalk fchmod chown mkfifo "
        "register_at_fork O_NOFOLLOW O_DIRECTORY O_NONBLOCK O_NOCTTY O_CLOEXEC",
        signal: "SIGKILL SIGHUP SIGQUIT SIGWINCH SIGCHLD SIGSTOP SIGALRM",
    }
    # These choose their ways by the system's name, and not by what is there.
    for name in ("random", "tempfile", "threading", "concurrent.futures.thread", "uuid", "logging", "shutil"):
        __import__(name)
    for module, names in absent.items():
        for name in names.split():
            delattr(module, name)
    warnings.filterwarnings("ignore", "only soft file lock")


if FLAGS:
    remove_posix()

from tackroom import Agent, SessionBusy, TextDelta, tool  # noqa: E402
from tackroom.cli import main  # noqa: E402
from tackroom.testing import ScriptedModel, call, say  # noqa: E402


@tool(ask=True, idempotent=True)
def refund(reason: str) -> str:
    if "hang" in sys.argv:
        print("started", flush=True)
        time.sleep(100)
    return reason


def support(**settings):
    model = ScriptedModel([call("refund", reason=TEXT), say(TEXT), say("Again.")])
    return Agent(model, name="support", tools=[refund], **settings)


def again(*words):
    return subprocess.Popen([sys.executable, __file__, FOLDER, *FLAGS, *words], stdout=subprocess.PIPE)


def command(*words):
    with again("command", *words) as process:
        output = process.stdout.read().decode()
    assert process.returncode == 0, output
    return output


def survives_a_kill():
    agent = support()
    (item,) = agent.run("Refund").pending
    command("approve", item.id)
    with again("hang") as worker:
        try:
            assert worker.stdout.readline().strip() == b"started"
            assert agent.get(item.session).status == "running"
            try:
                agent.resume(item.session)
            except SessionBusy:
                print("A second driver is refused.")
        finally:
            os.kill(worker.pid, 9)
    assert agent.get(item.session).status == "interrupted"
    assert [result.output for result in agent.work()] == [TEXT]
    assert TEXT in command("show", item.session, "--json")
    print("A killed worker's session goes on.")


async def converses_in_memory():
    agent = support(store="memory")
    chat = agent.session("chat")
    (item,) = (await chat.arun("Refund")).pending
    await agent.aapprove(item.id)
    await agent.aresume(item.session)
    events = [event async for event in chat.astream("More")]
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["Again."]
    print("A conversation goes on in memory.")


def follows_a_turn():
    agent = support(deps_from=lambda user: user)
    turn = agent.session("turn", context="alice").start("Refund")
    *_, last = turn.events()
    agent.approve(last.result.pending[0].id)
    events = agent.session("turn", context="alice").turn().events(after=last.cursor)
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == TEXT
    print("A turn is read again from a cursor.")


def remembers_and_searches():
    (FOLDER / "docs").mkdir()
    (FOLDER / "docs/fees.md").write_text(TEXT, "utf-8")
    command("knowledge", "add", "handbook", FOLDER / "docs")
    model = ScriptedModel(
        [call("remember", text=TEXT), call("recall", query="Gebühren"), call("lookup", query="Gebühren"), say("Ok.")]
    )
    assert Agent(model, name="clerk", memory=True, knowledge=["handbook"]).run("Go").output == "Ok."
    results = [message.text for message in model.requests[-1].messages if hasattr(message, "call_id")]
    assert [TEXT in each for each in results[1:]] == [True, True], results
    print("Memory and knowledge are found.")


os.environ["TACKROOM_HOME"] = str(FOLDER / "home")
if "command" in sys.argv:
    sys.argv = ["tackroom", *sys.argv[sys.argv.index("command") + 1 :]]
    main()
elif "hang" in sys.argv:
    support().work()
else:
    os.chdir(FOLDER)
    survives_a_kill()
    asyncio.run(converses_in_memory())
    follows_a_turn()
    remembers_and_searches()
