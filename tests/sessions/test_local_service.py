import pytest

from tackroom import UsageError
from tackroom.journal.storage.store import Store
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.queries import list_pending
from tackroom.sessions.records.lookup import find_record
from tackroom.sessions.service import StartRequest
from tackroom.testing import call, reply, say
from tests.support.repos import make_repository
from tests.support.sessions import scripted


def pay(amount: int) -> str:
    """Pay."""
    return "paid"


def mail() -> str:
    """Mail."""
    return "sent"


async def test_a_standing_approval_answers_what_waits_under_the_same_rule_and_nothing_else(home):
    calls = reply(call("pay", amount=1), call("pay", amount=2), call("mail"))
    agent, _ = scripted(calls, say("Done."), tools=[pay, mail], permissions={"ask": ["pay", "mail"]})
    first, second, other = (await agent.arun("Go")).pending
    store = Store(home)
    assert await list_pending(store, before=f" {first.id.upper()}") == [second, other]
    with pytest.raises(UsageError, match=f"{first.id} waits for approval"):
        await LocalSessionService(store).answer(first.id, UserResponse("done"))
    result = await LocalSessionService(store).answer(first.id, UserResponse("approved", standing="session"))
    assert result.pending == [other]


async def test_the_start_of_two_sessions_ids_is_not_looked_for_in_the_repository(home, tmp_path):
    store, project = Store(home), make_repository(tmp_path / "project", {"a": ""})
    for session in ("aaaaaaa1", "aaaaaaa2"):
        service = LocalSessionService(store).for_agent(scripted(say("Done."))[0]._binding.spec)
        await service.start(StartRequest(user_message("Go"), session=session), RunCallbacks())
    with pytest.raises(UsageError, match=r"could be any of aaaaaaa1, aaaaaaa2\. Type more of the id\.$"):
        await find_record(store, "aaa", project)
