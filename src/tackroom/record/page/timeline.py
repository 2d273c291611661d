"""A session's rows, with its children's inside them."""

from dataclasses import dataclass, field, replace

from tackroom.core.util.text import plural
from tackroom.core.util.units import format_usd
from tackroom.journal import events as e
from tackroom.record.formatting import moment, verdict_text
from tackroom.record.page import notes
from tackroom.record.page.diffs import PAIR_FILES, Trees, diffs_of
from tackroom.record.page.view import FileDiff, Note, Pair, Row, Tag, Timeline
from tackroom.record.record import Record
from tackroom.record.story import CallStory, StepStory, Story, story_of


def step_anchor(session: str, number: int) -> str:
    return f"{session}-{number}"


@dataclass
class Rows:
    """As it builds, it gathers by tag the notes of the whole tree, each with its place, and a note for each child."""

    record: Record
    tagged: dict[Tag, list[Note]] = field(default_factory=dict)
    children: dict[str, Note] = field(default_factory=dict)
    _changes: list[tuple[Pair, Trees, tuple[str, ...]]] = field(default_factory=list)

    def timeline(self, story: Story) -> Timeline:
        timeline = self._timeline(story)
        diffs = diffs_of(self.record.git, (trees for _, trees, _ in self._changes))
        for pair, trees, paths in self._changes:
            pair.diffs = diffs.get(trees) or [FileDiff(path, "no diff at hand") for path in paths[:PAIR_FILES]]
            if len(paths) > len(pair.diffs) == PAIR_FILES:
                pair.runtime.append(Note("changed", text=f"{len(paths):,} paths, of which {PAIR_FILES} are listed"))
        return timeline

    def _timeline(self, story: Story) -> Timeline:
        state = story.state
        rows = list[Row]()
        before = dict[int, str]()
        tree = state.origin.tree if state.origin else ""
        for entry in self.record.entries[state.id]:
            if isinstance(entry.event, e.Saved):
                before[entry.seq], tree = tree, entry.event.snapshot.tree

        def between(at: float) -> Row:
            if not rows or rows[-1].kind != "between":
                rows.append(Row(f"{state.id}-row{len(rows)}", "between", "", _clock(at)))
            return rows[-1]

        for item in story.timeline:
            if isinstance(item, StepStory):
                rows.append(_step(state.id, item))
                for call in item.calls:
                    self._add_call(rows[-1], call, story)
            elif isinstance(item, CallStory):
                # A workflow has nothing but these, so each needs a row that can be linked to.
                by = "by the guest" if item.guest else "not by the model"
                rows.append(Row(f"{state.id}-row{len(rows)}", "step", "Call", _clock(item.at), by))
                self._add_call(rows[-1], item, story)
            elif isinstance(said := item.event, e.UserSaid):
                label = "Message" if any(row.kind == "message" for row in rows) else "Task"
                images = f"{plural(len(said.images), 'image')}, not shown" if said.images else ""
                aside = ", ".join(filter(None, (said.by and f"by {said.by}", images)))
                rows.append(Row(f"{state.id}-row{len(rows)}", "message", label, _clock(item.at), aside, said.text))
            elif (pair := notes.of_event(item.event, story.traffic)).harness or pair.runtime:
                self._add(row := between(item.at), pair, story)
                if isinstance(item.event, e.Saved):
                    self._change(row, pair, before[item.seq], item.event)
        verdict = state.verdict.checked.verdict if state.verdict.checked and state.status == "finished" else None
        facts = [
            verdict_text(verdict) if verdict else state.status,
            plural(state.steps, "step"),
            format_usd(state.tree_totals.usd),
        ]
        return Timeline(state.config.name, ", ".join(facts), rows)

    def _add_call(self, row: Row, call: CallStory, story: Story) -> None:
        self._add(row, pair := notes.of_call(call, story.traffic), story, call)
        if call.files:
            self._change(row, pair, call.files[0].tree, call.files[1])
        # A record from elsewhere may name one child in many calls.
        if call.child and call.child in self.record.entries and call.child not in self.children:
            self.children[call.child] = Note("")
            pair.child = child = self._timeline(story_of(self.record, call.child))
            self.children[call.child] = Note(
                child.title, "info", child.aside, aside=row.label.lower(), anchor=row.anchor
            )
            row.tags.update(*(each.tags for each in child.rows))

    def _add(self, row: Row, pair: Pair, story: Story, call: CallStory | None = None) -> None:
        row.pairs.append(pair)
        for note in (*pair.harness, *pair.runtime):
            if note.tag:
                row.tags.add(note.tag)
                self.tagged.setdefault(note.tag, []).append(self._placed(note, row, story, call))

    def _placed(self, note: Note, row: Row, story: Story, call: CallStory | None) -> Note:
        """Away from its row, a note must say which call it is about, and where that is."""
        place = row.label.lower() if row.label.startswith("Step") else row.clock
        place += "" if story.state.id == self.record.session else f" of {story.state.config.name}"
        code = note.code
        aside = [note.aside]
        if call and note.word not in ("refused", "put back"):
            code = f"{call.tool} {notes.subject_of(call)[0]}"
            aside = [note.code, note.aside]
        return replace(note, code=code, aside=", ".join(filter(None, [*aside, place])), body="", anchor=row.anchor)

    def _change(self, row: Row, pair: Pair, before: str, saved: e.Saved) -> None:
        row.tags.add("changes")
        self._changes.append((pair, (before, saved.snapshot.tree), saved.paths))


def _step(session: str, step: StepStory) -> Row:
    usage = step.reply.usage
    cost = step.reply.cost
    facts = [
        f"{usage.input_tokens:,} in, {usage.output_tokens:,} out",
        f"effort {step.effort}" if step.effort else "",
        "" if cost is None else format_usd(cost),
        {"length": "cut off", "refusal": "the model refused"}.get(step.reply.stop, ""),
        step.reply.stop_detail,
    ]
    anchor = step_anchor(session, step.number)
    aside = " · ".join(filter(None, facts))
    return Row(anchor, "step", f"Step {step.number:,}", _clock(step.at), aside, step.text.strip())


def _clock(at: float) -> str:
    return f"{moment(at):%H:%M:%S}"
