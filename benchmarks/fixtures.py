"""What several benchmarks start from: a repository, and a store with many sessions."""

import subprocess
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from pathlib import Path

from tackroom.core.util.ids import new_pending_id, new_session_id
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store


def git(folder: Path, *words: str) -> None:
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    subprocess.run(["git", *identity, "-c", "gc.auto=0", *words], cwd=folder, check=True, capture_output=True)


def make_repository(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for words in ("init", "add .", "commit --allow-empty -qm Start"):
        git(folder, *words.split())
    return folder


async def copies(store: Store, original: str, count: int, task: Callable[[], str] | None = None) -> AsyncIterator[str]:
    """New sessions with the events of a real one, since starting thousands would take most of an hour.

    Each id is given before its events are written, which is when a server enters a session in its roster.
    """
    events: list[e.Event] = []
    await Journal.open(store, original, lambda entry, _: events.append(entry.event))
    for _ in range(count):
        yield (session := new_session_id())
        journal = await Journal.create(store, session, replace(events[0], order=None))
        for event in events[1:]:
            if isinstance(event, e.Asked):
                await journal.append(replace(event, id=new_pending_id()))
            elif task and isinstance(event, e.UserSaid):
                await journal.append(replace(event, text=task()))
            else:
                await journal.append(event)
