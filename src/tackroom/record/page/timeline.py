"""Building the timeline of a session's page, with its children's rows inside its own."""

from dataclasses import dataclass, field, replace

from tackroom.core.util.cost import Cost
from tackroom.core.util.text import plural
from tackroom.journal import events as e
from tackroom.journal.state import fold
from tackroom.record.formatting import moment, verdict_text
from tackroom.record.page import notes
from tackroom.record.page.diffs import PAIR_FILES, Trees, diffs_of
from tackroom.record.page.view import FileDiff, Note, NoteColumns, PageTimeline, Tag, TimelineRow
from tackroom.record.record import Record
from tackroom.record.transcript import Transcript, TranscriptCall, TranscriptStep, transcript_of


def step_anchor(session: str, number: int) -> str:
    return f"{session}-{number}"


def call_anchor(session: str, call: str) -> str:
    """The row of a call that is in no step."""
    return f"{session}-{call}"


@dataclass
class TimelineBuilder:
    """Builds a timeline's rows.

    As it goes, it gathers the notes of the whole tree by tag, each with its location, and a note for each child.
    """

    record: Record
    tagged: dict[Tag, list[Note]] = field(default_factory=dict)
    children: dict[str, Note] = field(default_factory=dict)
    _changes: list[tuple[NoteColumns, Trees, tuple[str, ...]]] = field(default_factory=list)

    def timeline(self, transcript: Transcript) -> PageTimeline:
        timeline = self._timeline(transcript)
        diffs = diffs_of(self.record.git, (trees for _, trees, _ in self._changes))
        for pair, trees, paths in self._changes:
            pair.diffs = diffs.get(trees) or [FileDiff(path, "no diff at hand") for path in paths[:PAIR_FILES]]
            if len(paths) > len(pair.diffs) == PAIR_FILES:
                pair.runtime.append(Note("changed", text=f"{len(paths):,} paths, of which {PAIR_FILES} are listed"))
        return timeline

    def _timeline(self, transcript: Transcript) -> PageTimeline:
        state = transcript.state
        rows = list[TimelineRow]()
        before = dict[int, str]()
        first = fold.begin(state.id, self.record.entries[state.id][0]).origin
        tree = first.tree if first else ""
        for entry in self.record.entries[state.id]:
            if isinstance(entry.event, e.Saved | e.Updated):
                before[entry.seq] = tree
                tree = entry.event.snapshot.tree

        def between(at: float) -> TimelineRow:
            if not rows or rows[-1].kind != "between":
                rows.append(TimelineRow(f"{state.id}-row{len(rows)}", "between", "", _clock(at)))
            return rows[-1]

        last_step = None
        for item in transcript.timeline:
            if isinstance(item, TranscriptStep):
                last_step = item
                rows.append(_step(state.id, item))
                for call in item.calls:
                    self._add_call(rows[-1], call, transcript)
            elif isinstance(item, TranscriptCall):
                # A workflow has nothing but these, so each needs a row that can be linked to.
                by = "by the guest" if item.guest else "not by the model"
                rows.append(
                    TimelineRow(
                        anchor=call_anchor(state.id, item.id),
                        kind="step",
                        label="Call",
                        clock=_clock(item.at),
                        aside=by,
                    )
                )
                self._add_call(rows[-1], item, transcript)
            elif isinstance(item.event, e.UserSaid):
                message = item.event
                label = "Message" if any(row.kind == "message" for row in rows) else "Task"
                author = f"by {message.by}" if message.by else ""
                images = f"{plural(len(message.images), 'image')}, not shown" if message.images else ""
                overtaken = ""
                if last_step and last_step.at > item.at:
                    overtaken = f"sent during step {last_step.number:,}, and read after it"
                aside = ", ".join(filter(None, (author, images, overtaken)))
                rows.append(
                    TimelineRow(
                        anchor=f"{state.id}-row{len(rows)}",
                        kind="message",
                        label=label,
                        clock=_clock(item.at),
                        aside=aside,
                        text=message.text,
                    )
                )
            else:
                pair = notes.of_event(item.event, transcript.traffic)
                if not (pair.harness or pair.runtime):
                    continue
                row = between(item.at)
                self._add(row, pair, transcript)
                if isinstance(item.event, e.Saved):
                    self._change(row, pair, before[item.seq], item.event)
        verdict = state.verdict.checked.verdict if state.verdict.checked and state.status == "finished" else None
        facts = [
            verdict_text(verdict) if verdict else state.status,
            plural(state.steps, "step"),
            str(state.tree_totals.cost),
        ]
        return PageTimeline(state.config.name, ", ".join(facts), rows)

    def _add_call(self, row: TimelineRow, call: TranscriptCall, transcript: Transcript) -> None:
        pair = notes.of_call(call, transcript.traffic)
        self._add(row, pair, transcript, call)
        if call.files:
            self._change(row, pair, call.files[0].tree, call.files[1])
        # A record from elsewhere may name one child in many calls.
        if call.child and call.child in self.record.entries and call.child not in self.children:
            self.children[call.child] = Note("")
            child = self._timeline(transcript_of(self.record, call.child))
            pair.child = child
            self.children[call.child] = Note(
                child.title, "info", child.aside, aside=row.label.lower(), anchor=row.anchor
            )
            row.tags.update(*(each.tags for each in child.rows))

    def _add(
        self, row: TimelineRow, pair: NoteColumns, transcript: Transcript, call: TranscriptCall | None = None
    ) -> None:
        row.pairs.append(pair)
        for note in (*pair.harness, *pair.runtime):
            if note.tag:
                row.tags.add(note.tag)
                self.tagged.setdefault(note.tag, []).append(self._with_location(note, row, transcript, call))

    def _with_location(self, note: Note, row: TimelineRow, transcript: Transcript, call: TranscriptCall | None) -> Note:
        """Return a note for a list away from its row, which says which call it is about, and where that is."""
        location = row.label.lower() if row.label.startswith("Step") else row.clock
        if transcript.state.id != self.record.session:
            location += f" of {transcript.state.config.name}"
        code = note.code
        aside = [note.aside]
        if call and note.word not in ("refused", "put back"):
            code = f"{call.tool} {notes.subject_of(call)[0]}"
            aside = [note.code, note.aside]
        return replace(note, code=code, aside=", ".join(filter(None, [*aside, location])), body="", anchor=row.anchor)

    def _change(self, row: TimelineRow, pair: NoteColumns, before: str, saved: e.Saved) -> None:
        row.tags.add("changes")
        self._changes.append((pair, (before, saved.snapshot.tree), saved.paths))


def _step(session: str, step: TranscriptStep) -> TimelineRow:
    usage = step.reply.usage
    cost = step.reply.cost
    facts = [
        f"{usage.input_tokens:,} in, {usage.output_tokens:,} out",
        f"effort {step.effort}" if step.effort else "",
        "" if cost is None else str(Cost(cost, is_estimate=usage.estimated)),
        {"length": "cut off", "refusal": "the model refused"}.get(step.reply.stop, ""),
        step.reply.stop_detail,
    ]
    anchor = step_anchor(session, step.number)
    aside = " · ".join(filter(None, facts))
    return TimelineRow(
        anchor=anchor,
        kind="step",
        label=f"Step {step.number:,}",
        clock=_clock(step.at),
        aside=aside,
        text=step.text.strip(),
    )


def _clock(at: float) -> str:
    return f"{moment(at):%H:%M:%S}"
