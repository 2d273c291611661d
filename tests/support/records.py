"""A session worth asking about, and ways to tamper with its record."""

import hashlib
import json

from tackroom import Price
from tackroom.api.threads import blocking
from tackroom.journal.bundle import lines_of
from tackroom.journal.storage.store import Store
from tackroom.record.record import from_store
from tackroom.testing import call, reply, say, shell
from tests.support.repos import make_repository
from tests.support.sessions import scripted

CODE = "".join(f"def function_{n}():\n    return {n}\n" for n in range(6))


def worked_on(folder, home, **settings):
    """The agent edits a line, a command that needs approval adds one, and a subagent adds a file."""
    project = make_repository(folder, {"calc.py": CODE, "README": "A calculator.\n"})
    helper, _ = scripted(
        reply(call("write", path="NOTES", content="Written by a child.\n"), text="Noting."),
        say("Noted."),
        name="helper",
        repo=project,
    )
    agent, _ = scripted(
        reply(call("edit", path="calc.py", old="return 1", new="return 'one'"), text="One should be a word."),
        reply(shell("seq 3000; echo 'LIMIT = 99  # caf\u00e9' >> calc.py"), text="A limit is needed."),
        call("delegate", agent="helper", task="Take notes"),
        say("All done."),
        say("Nothing more."),
        price=Price(1, 1),
        repo=project,
        store=home,
        subagents=[helper],
        checks=["python3 calc.py"],
        permissions={"ask": "shell(seq *)"},
        **settings,
    )
    waiting = agent.run("Improve the calculator.\nMind the secret plan.")
    agent.approve(waiting.pending[0].id, by="ops")
    return project, agent, agent.resume(waiting.session)


def exported(home, session):
    return b"".join(lines_of(blocking(from_store(Store(home), session)).chains))


def forged(data, change=lambda value: value):
    """What a forger would make: each line passed through `change`, and every hash made right again."""
    lines, previous = [], None
    for value in filter(None, (change(json.loads(line)) for line in data.splitlines()[:-1])):
        previous = value.get("session") or previous
        if value.pop("hash", None):
            body = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            previous = hashlib.sha256(f"{previous}\n{body}".encode()).hexdigest()
            value = {"hash": previous} | value
        lines.append(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode() + b"\n")
    return b"".join(lines) + b'{"end":"%b"}\n' % hashlib.sha256(b"".join(lines)).hexdigest().encode()
