"""Writing the audit log: one chain for the whole store, of who did what.

An entry is written in the transaction of the action itself, so no crash can leave one without the other. Its hash is
SHA-256 over the previous hash in hex (nothing, for the first), a newline and its body.
"""

import json
import time
from typing import Any

from tackroom.core.util.ids import digest
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.journal.storage.database import Transaction
from tackroom.journal.storage.ledger import day_of

# The journal has the whole text.
_TEXT_CHARACTERS = 1000


def entry_hash(previous: str, body: str) -> str:
    return digest(f"{previous}\n{body}")


def write(
    transaction: Transaction, actor: str, action: str, project: str = "", session: str = "", **detail: Any
) -> None:
    """Append an entry. Writers take turns, by a row lock that lasts until the commit."""
    transaction.execute("UPDATE switches SET value = value WHERE name = 'audit'")
    last = transaction.execute("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1").fetchone()
    last_seq, previous = last or (0, "")
    seq = last_seq + 1
    now = round(time.time(), 3)
    entry = {
        "seq": seq,
        "at": now,
        "actor": actor,
        "action": action,
        "project": project,
        "session": session,
        "detail": {name: _shortened(value) for name, value in detail.items() if value not in (None, "")},
    }
    body = json.dumps(entry, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()
    row = (seq, body, entry_hash(previous, body), day_of(now), actor, action, project, session)
    transaction.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def _shortened(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _TEXT_CHARACTERS:
        return f"{value[:_TEXT_CHARACTERS]} [cut short]"
    return value


def post(transaction: Transaction, state: State, entry: e.Entry) -> None:
    """Record what a served session's event says of people and refusals. `state` is the one before it."""
    if (served := state.config.served) is None:
        return
    agent = f"agent:{served.project}/{state.owner[1]}"

    def record(actor: str, action: str, **detail: Any) -> None:
        write(transaction, actor, action, served.project, state.id, **detail, event=entry.hash)

    match event := entry.event:
        case e.UserSaid(by=str(by)) if state.conversation.task is not None:
            people = ", ".join(dict.fromkeys(item.by for item in event.feedback if item.by))
            is_revision = event.revises or event.feedback
            record(by, "change.revised" if is_revision else "session.steered", text=event.text, asked_by=people)
        case e.Pushed():
            record(event.by, "change.pushed", commit=event.commit, to=event.remote)
        case e.Answered():
            call = next(call for call, asked in state.waiting(entry.at) if asked.id == event.id)
            shown = {"tool": call.tool, "arguments": event.arguments or call.arguments, "text": event.text}
            record(event.by, f"answer.{event.answer}", item=event.id, **shown, standing=event.standing)
        case e.Revoked():
            record(event.by, "answer.revoked", item=event.id)
        case e.Halted(cause="cancel"):
            record(event.by or agent, "session.cancelled")
        case e.Halted(cause="revoked"):
            record("tackroom", "session.halted", why=event.detail)
        case e.CallDecided(decision="deny"):
            denied = state.calls.get(event.call)
            shown = {"tool": denied.tool, "arguments": denied.arguments} if denied else {}
            record(agent, "refused.call", **shown, rule=event.rule, source=event.source)
        case e.NetRefused(refusal) if refusal.rule != e.WAITING_FOR_APPROVAL:
            record(agent, "refused.net", url=refusal.request.url, rule=refusal.rule, source=refusal.source)
        case e.PutBack():
            record(agent, "refused.edit", paths=", ".join(event.paths))
        case e.Commented():
            record(event.by, "change.commented", text=event.text, path=event.path)
        case e.Updated():
            record(event.by, "change.updated", base=event.base.commit, conflicts=len(event.conflicts))
        case e.Reopened():
            record(event.by, "change.reopened")
        case e.Reviewed():
            branch = state.delivery.published.branch if state.delivery.published else None
            reviewed = branch.commit if branch else None
            # Nobody is named for a merge that was made with git itself, which tackroom only finds.
            actor = event.by or "tackroom"
            record(actor, f"change.{event.action}", commit=reviewed, merge=event.commit, text=event.text)
