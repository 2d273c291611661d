"""Tools, steps, checks and hooks as people write them. Every annotation here is postponed."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated, Optional

import pytest
from pydantic import BaseModel, ConfigDict, Field

from tackroom import Agent, Call, Flow, UsageError, Veto, tool, workflow
from tackroom.testing import call, say
from tests.support.sessions import results, scripted

if TYPE_CHECKING:
    import billing
    from billing import Database, Report


def invoices(tenant: Database, year: int = 2026) -> Report:
    """List invoices.

    Args:
        tenant: Whose.
        year: Which.
    """
    return f"{tenant} {year}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **named):
        return function(*arguments, **named)

    return wrapper


class Books:
    def invoices(self, tenant: Database, year: int = 2026) -> Report:
        """List invoices."""
        return f"{tenant} {year}"

    @tool(name="invoices")
    async def declared(self, tenant: Database, year: int = 2026) -> Report:
        return f"{tenant} {year}"

    of_acme = functools.partialmethod(invoices, "acme")


def offered(model):
    (spec,) = model.requests[0].prompt.tools
    return spec.name, spec.description, list(spec.parameters["properties"])


@pytest.mark.parametrize(
    "given",
    [
        partial(invoices, tenant="acme"),
        partial(invoices, "acme"),
        partial(logged(partial(invoices, tenant="other")), tenant="acme"),
        functools.update_wrapper(partial(invoices, "acme"), invoices),
        logged(partial(invoices, tenant="acme")),
        partial(logged(invoices), "acme"),
        tool(partial(invoices, tenant="acme")),
        partial(tool(read_only=True)(invoices), tenant="acme"),
        partial(Books().invoices, tenant="acme"),
        Books().of_acme,
    ],
)
def test_what_a_partial_binds_is_hidden_and_fixed(given):
    agent, model = scripted(call("invoices", tenant="evil"), call("invoices", year=1), say("Ok."), tools=[given])
    agent.run("List")
    assert offered(model) == ("invoices", "List invoices.", ["year"])
    assert "Whose" not in str(model.requests[0].prompt.tools)
    refused, answered = results(model)
    assert ("tenant: Extra inputs are not permitted" in refused, answered) == (True, "acme 1")


@pytest.mark.parametrize(
    "wrap", [lambda each: each, logged, tool, tool(timeout=5), lambda each: tool(each, name="invoices")]
)
def test_a_partial_keeps_its_tools_ask_and_an_approver_cannot_change_what_it_binds(wrap):
    declared = tool(ask=lambda tenant, year: (tenant, year) == ("acme", 1))(invoices)
    agent, model = scripted(call("invoices", year=1), say("Ok."), tools=[wrap(partial(declared, "acme"))])
    result = agent.run("List")
    (item,) = result.pending
    with pytest.raises(UsageError, match="'tenant' was unexpected"):
        agent.approve(item.id, edit={"tenant": "evil"})
    agent.approve(item.id, edit={"year": 2})
    agent.resume(result.session)
    assert results(model)[0].endswith("acme 2")


@dataclass
class Search:
    """Search the shop."""

    seen: list[str] = field(default_factory=list)

    def __call__(self, query: str, /, call: Call[billing.Pool[int]]) -> str:
        self.seen.append(query)
        return call.deps


@dataclass
class Lookup:
    token: str = "secret"

    async def __call__(self, query: str, call: Optional[Call[Database]] = None) -> str:  # noqa: UP045
        return call.deps


@pytest.mark.parametrize(
    ("given", "name", "description"),
    [
        (Search(), "Search", "Search the shop."),
        (tool(Search(), name="find"), "find", "Search the shop."),
        (logged(Search()), "Search", "Search the shop."),
        (Lookup(), "Lookup", ""),
        (partial(Lookup()), "Lookup", ""),
    ],
)
def test_a_callable_object_is_a_tool(given, name, description):
    agent, model = scripted(call(name, query="tea"), say("Ok."), tools=[given], deps="found")
    agent.run("Find")
    assert (offered(model), results(model)) == ((name, description, ["query"]), ["found"])


def made_by_a_factory():
    @dataclass
    class Line:
        due: date

    @dataclass
    class Basket:
        lines: list[Line]

    @tool
    def order(basket: Basket) -> str:
        return str(basket.lines[0].due.year)

    return order


def test_types_may_be_defined_in_a_function():
    class Basket(BaseModel):
        model_config = ConfigDict(strict=True)
        lines: list[dict[str, date]]

    def order(basket: Basket) -> str:
        return str(basket.lines[0]["due"].year)

    for given in (order, partial(made_by_a_factory())):
        agent, model = scripted(call("order", basket={"lines": [{"due": "2026-02-28"}]}), say("Ok."), tools=[given])
        agent.run("Order")
        assert results(model) == ["2026"]


def test_a_type_that_the_model_must_see_has_to_be_defined():
    with pytest.raises(UsageError, match=r"'tenant' of tool 'invoices'.*'Database' is not defined.*TYPE_CHECKING"):
        Agent(scripted()[1], tools=[invoices])


def send(sender: Annotated[str, Field(alias="from")], copies: Iterable[int], to: str = Field("all", alias="To")) -> str:
    return f"{sender} {list(copies)} {to}"


def test_an_alias_is_the_arguments_name_for_the_model_and_for_rules():
    agent, model = scripted(
        call("send", **{"from": "boss", "copies": []}),
        call("send", **{"from": "me", "copies": [1, 2]}),
        say("Ok."),
        tools=[tool(send, ask=lambda sender: sender == "nobody")],
        permissions={"deny": ["send(from=boss)"]},
    )
    agent.run("Send")
    assert offered(model)[2] == ["from", "copies", "To"]
    assert [each[:18] for each in results(model)] == ["Denied by the rule", "me [1, 2] all"]


def test_a_workflow_and_its_steps_may_be_written_in_the_same_ways():
    @dataclass
    class Sent:
        on: date

    def sent(on: date, /) -> Sent:
        return Sent(on)

    @workflow(deps="found")
    async def report(flow: Flow, on: date, /) -> Report:
        return [
            await flow.call(partial(invoices, tenant="acme"), 1),
            await flow.call(partial(Books().declared, "acme"), year=2),
            await flow.call(Search(), "tea"),
            await flow.call(send, sender="me", copies=[1]),
            (await flow.call(sent, on)).on.year,
        ]

    assert report.run(date(2026, 2, 28)).output == ["acme 1", "acme 2", "found", "me [1] all", 2026]


def test_a_check_and_a_hook_may_be_partials():
    def mentions(word: Database, output: Report, evidence: billing.Evidence) -> bool:
        return word in output and evidence is not None

    def forbid(name: str, event: billing.Event) -> Veto | None:
        return Veto("Not now.") if event.tool == name else None

    agent, model = scripted(
        call("invoices"),
        say("Ok."),
        tools=[partial(invoices, "acme")],
        checks=[partial(mentions, word="Ok")],
        hooks={"before_call": partial(forbid, name="invoices")},
    )
    result = agent.run("List")
    assert [(check.name, check.outcome) for check in result.checks] == [("mentions", "passed")]
    assert "Not now." in results(model)[0]
