"""Compaction: making room in the context window.

The harness picks each move. Each is one event, so a crash loses nothing.
"""

from functools import partial

from tackroom.core.harness import RESULTS_DIRECTORY, Clear, Summarise
from tackroom.core.messages import AssistantMessage, UserMessage
from tackroom.core.model import BYTES_PER_TOKEN, Prompt, Reply, messages_bytes, prompt_bytes
from tackroom.journal.events import Cleared, Event, Halted, RequestFailed, Summarised
from tackroom.steps.request import SMALLEST_OUTPUT, SummaryRequest, prompt_size, request, unmeasured
from tackroom.steps.results import result_location, results_are_files
from tackroom.steps.run import Run

MAX_TRIES_WITHOUT_PROGRESS = 3
_DEFAULT_WINDOW = 32_000
_PATHS_NAMED = 200
# Shares of a model's input limit: where compaction starts, since a prompt's size is only an estimate until it is sent;
# the most that may be beyond compaction's reach for it to be worth a try; and the growth that is worth another try.
_COMPACT_AT = 0.9
_MAX_FIXED_SHARE = 0.5
_GROWTH = 0.25


async def compact_if_needed(run: Run, refusal: str = "") -> bool:
    """Compact the conversation if the next request would not fit. Returns False if the session is halted.

    `refusal` is the provider's error for the last request, if that was too long.
    """
    state = run.state
    window = run.window
    if window is None:
        return True
    if not refusal and prompt_size(state, run.model).likely <= _limit(run, window):
        return await _keep_under_input_limit(run)
    if not await compact(run):
        return False
    if prompt_size(state, run.model).likely <= window - SMALLEST_OUTPUT:
        return True
    user_bytes = messages_bytes(
        m for m in state.conversation.messages if isinstance(m, UserMessage) and m.source == "user"
    )
    other_bytes = messages_bytes(state.conversation.messages) - user_bytes
    sizes = (
        f"The prompt ({prompt_bytes(state.prompt):,} bytes), your own messages ({user_bytes:,} bytes) and the rest "
        f"({other_bytes:,} bytes) could not be made to fit {window:,} tokens."
    )
    await run.journal.append(Halted("context", f"{refusal} {sizes}".strip()))
    return False


async def _keep_under_input_limit(run: Run) -> bool:
    """Compact to stay under the model's input limit, where that is possible.

    The prompt fits the context window, so the session goes on in any case. Past a price threshold it then costs more.
    Past a limit of the model's own, the provider's refusal forces the issue.
    """
    limit = run.models[run.model].info.input_limit
    if limit is None:
        return True
    start = max(limit * _COMPACT_AT, run.compacted_to.get(run.model, 0) + limit * _GROWTH)
    if prompt_size(run.state, run.model).likely <= start or _input_goal(run) is None:
        return True
    return await compact(run)


async def compact(run: Run, *, wholly: bool = False) -> bool:
    """Apply the harness's moves until it has no more. Returns False if a request for a summary could not be made."""
    state = run.state
    room = _message_budget(run)
    misses = 0
    while misses < MAX_TRIES_WITHOUT_PROGRESS and (
        move := run.harness.shrink(state.conversation.messages, room, wholly=wholly)
    ):
        before = _conversation_size(run)
        if isinstance(move, Clear):
            lines = {call: run.harness.word("cleared", where=result_location(run, call)) for call in move.calls}
            await run.journal.append(Cleared(lines))
        else:
            aside = SummaryRequest(Prompt(move.system), (UserMessage(move.request, "harness"),), _summary_cap(run))
            if not await request(run, partial(_summarised, run, move), aside):
                return False
        after = _conversation_size(run)
        if after[0] >= before[0] and after[1] >= before[1]:
            misses += 1
    run.compacted_to[run.model] = prompt_size(state, run.model).likely
    return True


def _conversation_size(run: Run) -> tuple[int, int]:
    """The conversation's bytes, and its number of replies."""
    replies = sum(isinstance(message, AssistantMessage) for message in run.state.conversation.messages)
    return messages_bytes(run.state.conversation.messages), replies


def _limit(run: Run, window: int) -> int:
    """The largest prompt that leaves a reply its room."""
    return window - min(max(run.models[run.model].info.max_output, window // 10), window // 4)


def _input_goal(run: Run) -> int | None:
    """The size to stay under for the model's input limit. None if there is no limit, or no getting well under it."""
    limit = run.models[run.model].info.input_limit
    if limit is None:
        return None
    own = [m for m in run.state.conversation.messages if isinstance(m, UserMessage) and m.source == "user"]
    stays = unmeasured(run.state.prompt, own).uncounted_bytes / _bytes_per_token(run)
    return int(limit * _COMPACT_AT) if stays <= limit * _MAX_FIXED_SHARE else None


def _bytes_per_token(run: Run) -> float:
    """Bytes to a token. Where the provider has counted more tokens than were expected, there are fewer."""
    expected = unmeasured(run.state.prompt, run.state.conversation.messages).likely
    return min(expected / prompt_size(run.state, run.model).likely, 1) * BYTES_PER_TOKEN


def _message_budget(run: Run) -> int:
    """How many bytes the messages may take."""
    state = run.state
    expected = unmeasured(state.prompt, state.conversation.messages).likely
    limit = _limit(run, run.window or max(expected * 2, _DEFAULT_WINDOW))
    limit = min(limit, _input_goal(run) or limit)
    return max(int(limit * _bytes_per_token(run)) - unmeasured(state.prompt, ()).uncounted_bytes, 1000)


def _summary_cap(run: Run) -> int:
    return max((run.window or _DEFAULT_WINDOW) // 8, 4 * SMALLEST_OUTPUT)


def _summarised(run: Run, move: Summarise, reply: Reply, cost: float | None) -> list[Event]:
    state = run.state
    word = run.harness.word
    answer = AssistantMessage(reply.parts)
    if reply.stop != "end" or answer.calls or not answer.text.strip():
        fault = {"length": "was cut off", "refusal": "was refused", "end": "was missing"}[reply.stop]
        return [RequestFailed(f"The summary {fault}, so the conversation stays as it was.", cost, usage=reply.usage)]
    # These come from the journal, so that no summary can lose them.
    paths = sorted(state.workspace.changed)
    named = ", ".join(paths[:_PATHS_NAMED])
    if len(paths) > _PATHS_NAMED:
        named += f" and {len(paths) - _PATHS_NAMED} more"
    parts = [word("summary", summary=answer.text.strip())]
    if "plan" in state.call_history.kept:
        parts.append(word("summary_plan", plan=state.call_history.kept["plan"]))
    if paths:
        parts.append(word("summary_files", paths=named))
    if state.call_history.past:
        parts.append(word("all_in_files" if results_are_files(run) else "all_in_tool", folder=RESULTS_DIRECTORY))
    return [Summarised(move.through, "\n\n".join(filter(None, parts)), reply.usage, cost)]
