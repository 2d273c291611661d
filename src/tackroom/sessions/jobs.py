"""A start or a resume that is handed to a fleet's workers. The event that carries it out also removes it."""

import json
import os
from dataclasses import field

from pydantic import TypeAdapter

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import TackroomError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
from tackroom.core.workspace import Base
from tackroom.journal.events import UserSaid
from tackroom.journal.storage.store import Store


@frozen
class Beginning:
    config: AgentConfig
    project: str
    base: Base | None
    key: str | None
    history: tuple[Message, ...] = ()
    family: str = ""


@frozen
class Job:
    session: str
    beginning: Beginning | None = None
    said: UserSaid | None = None
    changes: Overrides = NO_OVERRIDES
    purses: tuple[str, ...] = ()
    mark: str = field(default_factory=lambda: os.urandom(8).hex())

    @property
    def key(self) -> str | None:
        begun = self.beginning
        return json.dumps([begun.project, begun.config.name, begun.key]) if begun and begun.key else None


_JOB = TypeAdapter(Job)


async def queued_job(store: Store, session: str) -> Job | None:
    sql = "SELECT body FROM orders WHERE session = ? AND failure IS NULL"
    found = await store.database.run_with_retry(lambda: store.database.query(sql, (session,)))
    return _JOB.validate_json(found[0][0]) if found else None


def body_of(job: Job) -> str:
    return _JOB.dump_json(job).decode()


def job_from(body: str) -> Job:
    return _JOB.validate_json(body)


async def close(store: Store, job: Job, error: TackroomError | None = None) -> bool:
    """With an error it stays, for whoever gave it to read. False: it was already carried out."""
    this = "session = ? AND mark = ?"
    failure = json.dumps([isinstance(error, UsageError), str(error)])
    sql = f"UPDATE orders SET failure = ? WHERE {this}" if error else f"DELETE FROM orders WHERE {this}"
    parameters = (*([failure] if error else []), job.session, job.mark)
    told = f"{sql} RETURNING pg_notify('tackroom', session)"
    return bool(await store.database.run_with_retry(lambda: store.database.query(told, parameters)))


async def withdraw(store: Store, session: str) -> None:
    sql = "DELETE FROM orders WHERE session = ? RETURNING pg_notify('tackroom', session)"
    await store.database.run_with_retry(lambda: store.database.query(sql, (session,)))


async def is_open(store: Store, job: Job) -> bool:
    """Raises what kept a worker from carrying it out."""
    sql = "SELECT failure FROM orders WHERE session = ? AND mark = ?"
    found = await store.database.run_with_retry(lambda: store.database.query(sql, (job.session, job.mark)))
    if found and found[0][0]:
        is_usage, message = json.loads(found[0][0])
        raise (UsageError if is_usage else TackroomError)(f"On the worker: {message}")
    return bool(found)
