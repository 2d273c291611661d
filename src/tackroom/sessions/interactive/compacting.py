"""Compacting a conversation when the user asks for it."""

from tackroom.core.errors import UsageError
from tackroom.core.model import messages_bytes
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.parts import Assembly
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext
from tackroom.steps import compaction
from tackroom.steps.request import ContextOverflow


async def compact(store: Store, session: str, callbacks: RunCallbacks) -> tuple[int, int]:
    """Summarise the conversation, and return its bytes before and after. The session's status stays as it is."""
    async with store.locks.hold(session):
        journal = await Journal.open(store, session)
        state = journal.state
        before = messages_bytes(journal.state.conversation.messages)
        if state.config.guest:
            raise UsageError(f"Session {session} is a guest's, which keeps and shortens its own conversation.")
        if state.config.attempts:
            raise UsageError(f"Session {session} made several attempts, each of which shortens its own conversation.")
        if state.calls or state.halt or state.status == "running":
            raise UsageError(f"Session {session} is in the middle of a step. Let it finish that first.")
        async with Assembly(store, AgentSpec(state.config), callbacks, RunContext()) as parts:
            parts.open_models(state.model, state.limits, state.effort)
            journal.listener = callbacks.on_entry
            try:
                await compaction.compact(await parts.run(journal), wholly=True)
            except ContextOverflow as error:
                raise UsageError(f"{error} State the model's true `context_window`.") from None
            await store.sync()
        return before, messages_bytes(state.conversation.messages)
