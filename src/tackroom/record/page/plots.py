"""Tokens and cost by step, as bars in a box of 100 by 100."""

import math
from collections.abc import Sequence

from tackroom.core.util.units import format_usd
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.page.timeline import step_anchor
from tackroom.record.page.view import Bar, Plot
from tackroom.record.record import Record
from tackroom.record.story import StepStory, Story

# With more steps than this, a bar stands for several.
MOST_BARS = 80
# One bar: its values by name, its title, and the step that it links to.
_Stack = tuple[dict[str, float], str, int]


def plots_of(record: Record, story: Story) -> list[Plot]:
    if len(steps := story.steps) < 2:
        return []
    size = math.ceil(len(steps) / MOST_BARS)
    groups = [steps[start : start + size] for start in range(0, len(steps), size)]
    ends = ("step 1", f"step {len(steps):,}")
    tokens = [_tokens(max(group, key=lambda step: step.reply.usage.input_tokens)) for group in groups]
    title = "Tokens in each step" if size == 1 else f"Tokens in the largest of each {size} steps"
    plots = [Plot(title, f"{_most(tokens):,.0f}", ends, _bars(record, tokens), ("cached", "input", "output"))]
    if story.state.tree_totals.usd:
        spent = _spent(record)
        costs = [
            ({"cost": spent[last]}, f"{format_usd(spent[last])} by the end of step {last:,}", last)
            for last in (group[-1].number for group in groups)
        ]
        title = "Cost so far" + ", with subagents" * bool(story.state.tree.children)
        plots.append(Plot(title, format_usd(_most(costs)), ends, _bars(record, costs)))
    return plots


def _tokens(step: StepStory) -> _Stack:
    usage = step.reply.usage
    fresh = max(usage.input_tokens - usage.cached_tokens, 0)
    title = (
        f"Step {step.number:,}: {usage.input_tokens:,} in, {usage.cached_tokens:,} cached, {usage.output_tokens:,} out"
    )
    return {"cached": usage.cached_tokens, "input": fresh, "output": usage.output_tokens}, title, step.number


def _spent(record: Record) -> list[float]:
    """By the end of each step, counted from 0. It is the fold's own sum, so it ends at the session's cost."""
    spent: list[float] = []
    below = 0.0

    def take(entry: e.Entry, state: State) -> None:
        nonlocal below
        match event := entry.event:
            case e.Replied():
                spent.append((state.requests.totals.usd or 0) + below)
            case e.ChildStopped():
                reports = (event.report, state.tree.children.get(state.calls[event.call].child or ""))
                now, before = ((each.totals.usd or 0) if each and each.totals else 0 for each in reports)
                below += now - before
            case e.Forked():
                below = 0.0

    total = record.fold(take).tree_totals.usd or 0
    return [*spent, total]


def _most(stacks: Sequence[_Stack]) -> float:
    return max(sum(values.values()) for values, _, _ in stacks)


def _bars(record: Record, stacks: Sequence[_Stack]) -> list[Bar]:
    most = _most(stacks) or 1
    slot = 100 / len(stacks)
    bars = []
    for place, (values, title, step) in enumerate(stacks):
        top = 100.0
        parts = []
        for name, value in values.items():
            top -= (height := 100 * value / most)
            parts += [(name, round(top, 2), round(height, 2))] if value > 0 else []
        left = round((place + 0.1) * slot, 2)
        width = round(slot * 0.8, 2)
        bars.append(Bar(left, width, parts, title, step_anchor(record.session, step)))
    return bars
