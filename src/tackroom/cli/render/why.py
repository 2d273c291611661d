"""The output of `why`: who wrote a line, and who allowed it."""

from typing import Any

from pydantic_core import to_jsonable_python

from tackroom.cli.render.output import Printer, one_line
from tackroom.core.util.cost import Cost
from tackroom.core.util.units import format_usd
from tackroom.journal.codec import LEFT_OUT
from tackroom.record.formatting import arguments_of, verdict_text
from tackroom.record.why import Why, WritingCall
from tackroom.sessions.phrases import call_text

_CHARACTERS = 600
_REQUESTS_LISTED = 10


def why_json(found: Why) -> dict[str, Any]:
    plain: dict[str, Any] = to_jsonable_python(found)
    for call in plain["calls"]:
        call["arguments"] = arguments_of(call["arguments"])
    return plain


def print_why(printer: Printer, found: Why) -> None:
    printer.line((f"{found.path}:{found.line}", "bold"), f"  {one_line(found.text, 200)}")
    if found.note:
        printer.line((found.note, "yellow" if found.written_by == "agent" else ""))
    printer.line()
    if found.commit:
        _row(printer, "commit", f"{found.commit[:8]}, {(found.date or '')[:10]}: {found.subject}")
    if found.written_by == "person":
        _row(printer, "author", found.author or "")
    for call in found.calls:
        _print_call(printer, call, found)
    if found.session:
        _row(printer, "verdict", verdict_text(found.verdict or "none"))
        for check in found.checks:
            _row(printer, "check", f"{check.outcome}: {check.name}")
        steps = [
            f", {format_usd(call.step_cost_usd)} of it for this step" for call in found.calls if call.step_cost_usd
        ]
        cost = Cost.of(found.cost_usd, found.known_cost_usd, found.estimated)
        _row(printer, "cost", f"{cost} for the session{steps[0] if len(steps) == 1 else ''}")
        printer.line()
        printer.suggest((f"show {found.session}", "the whole session"), (f"verify {found.session}", "check its record"))


def _print_call(printer: Printer, call: WritingCall, found: Why) -> None:
    below = f", a child of {found.session}" if call.session != found.session else ""
    _row(printer, "session", f"{call.session}{below}, agent {call.agent}, model {call.model}")
    if call.arguments == LEFT_OUT:
        _row(printer, "call", f"step {call.step}: {call.tool} (this record has no prompts or arguments)")
    else:
        _row(printer, "asked", call.request)
        _row(printer, "model said", call.words or "(nothing)")
        _row(printer, "call", f"step {call.step}: {call_text(call.tool, arguments_of(call.arguments))}")
    _row(printer, "rule", f"{call.rule} ({call.source})" if call.rule else "none: the guest did not ask")
    _row(printer, "approver", call.approver or "nobody was asked")
    requests = [f"{each.method} {each.url} ({each.rule})" for each in call.network] + call.refused
    for text in requests[:_REQUESTS_LISTED] or ["none"]:
        _row(printer, "network", text)
    if len(requests) > _REQUESTS_LISTED:
        _row(printer, "network", f"and {len(requests) - _REQUESTS_LISTED} more, which --json lists")


def _row(printer: Printer, label: str, text: str) -> None:
    printer.line((f"  {label:<11}", "dim"), one_line(text, _CHARACTERS))
