"""What a function returns reaches the model whole, or the model is told that it cannot."""

import json
import sqlite3
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from itertools import repeat
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel

from tackroom import Flow, tool, workflow
from tackroom.api.values import MAX_VALUES, NoFaithfulForm, faithful_json
from tackroom.testing import call, say
from tests.support.sessions import results, scripted


@dataclass
class Held:
    value: Any


class Modelled(BaseModel):
    value: Any


class Opaque:
    def __repr__(self):
        return "Opaque(1, 2, ...)"


def a_row():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute("SELECT 1 AS one").fetchone()


DAYS = pd.to_datetime(["2026-01-01", None])
FORMS = [
    (np.arange(1200).reshape(2, 600), [list(range(600)), list(range(600, 1200))]),
    ([np.int64(1), np.float32(0.5), np.bool_(True), np.str_("a"), np.array(2)], [1, 0.5, True, "a", 2]),
    (np.array(["2026-01-01T00:00:00.000000001", "NaT"], "datetime64[ns]"), ["2026-01-01T00:00:00.000000001", None]),
    (np.array([(1, 2.5)], [("id", "i4"), ("sum", "f8")]), [{"id": 1, "sum": 2.5}]),
    (np.ma.array([1, 2], mask=[False, True]), [1, None]),
    (np.array([1.5], np.longdouble), ["1.5"]),
    (np.array([3], "timedelta64[D]"), ["3 days"]),
    ({np.int64(1): np.array([date(2026, 1, 1)], object)}, {"1": ["2026-01-01"]}),
    (
        pd.DataFrame({"n": [2**60 + 1, 2], "sum": [0.5, None], "on": DAYS, "name": ["a", None]}),
        {
            "columns": ["n", "sum", "on", "name"],
            "rows": [[2**60 + 1, 0.5, "2026-01-01T00:00:00", "a"], [2, *[None] * 3]],
        },
    ),
    (pd.DataFrame([[1, 2]], ["a"], ["x", "x"]), {"columns": ["index", "x", "x"], "rows": [["a", 1, 2]]}),
    (
        pd.DataFrame({"a": [1, 1], "b": ["x", "x"], "n": [2, 3]}).groupby(["a", "b"]).agg(["sum"]),
        {"columns": ["a", "b", ["n", "sum"]], "rows": [[1, "x", 5]]},
    ),
    (pd.DataFrame(columns=["a"]), {"columns": ["a"], "rows": []}),
    (pd.Series([1, None], dtype="Int64"), [1, None]),
    (
        pd.Series([3], pd.period_range("2026-01", periods=1, freq="M")),
        {"columns": ["index", "value"], "rows": [["2026-01", 3]]},
    ),
    (pd.Series(["a", "a"], dtype="category").unique(), ["a"]),
    (DAYS.tz_localize("UTC"), ["2026-01-01T00:00:00+00:00", None]),
    (
        pl.DataFrame({"on": [date(2026, 1, 1), None], "sum": [Decimal("1.50"), None], "tags": [["a"], []]}),
        {"columns": ["on", "sum", "tags"], "rows": [["2026-01-01", "1.50", ["a"]], [None, None, []]]},
    ),
    (pl.Series([1]).cast(pl.Datetime("ns")), ["1970-01-01T00:00:00.000000001"]),
    (pl.Series([datetime(2026, 1, 1)]), ["2026-01-01T00:00:00"]),
    ([deque([1]), range(2), {"a": 1}.values(), MappingProxyType({"a": 1})], [[1], [0, 1], [1], {"a": 1}]),
    ([a_row(), Fraction(1, 3)], [{"one": 1}, "1/3"]),
    (pd.DataFrame({"n": [1]}).dtypes, {"columns": ["index", "value"], "rows": [["n", "int64"]]}),
]


@pytest.mark.parametrize(("value", "expected"), FORMS, ids=range(len(FORMS)))
def test_a_value_keeps_all_that_it_holds_wherever_it_lies(value, expected):
    assert json.loads(faithful_json(value)) == expected
    assert json.loads(faithful_json({"a": [Held(value)]})) == {"a": [{"value": expected}]}
    assert json.loads(faithful_json(Modelled(value=value))) == {"value": expected}


def test_what_json_has_no_word_for_is_still_told_apart():
    given = [np.array([np.nan, np.inf]), pl.Series([float("nan"), None]), pd.NaT, b"\xff", "\udcff"]
    assert faithful_json(given) == r"""[[NaN,Infinity],[NaN,null],null,"b'\\xff'","\\udcff"]"""


def test_an_iterator_gives_its_values_unless_it_does_not_end():
    assert faithful_json([iter([pd.NaT, np.int64(1)]), bytearray(b"\xff")]) == r"""[[null,1],"b'\\xff'"]"""
    with pytest.raises(NoFaithfulForm, match="it yields over 5,000,000 values"):
        faithful_json(repeat(0))


def holding_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"a": [Opaque()]}, "an object of type Opaque has no faithful form"),
        (Modelled(value=np.array([Opaque()])), "an object of type Opaque has no faithful form"),
        (pl.LazyFrame({"a": [1]}), "an object of type LazyFrame has no faithful form"),
        (np.broadcast_to(0, MAX_VALUES + 1), "5,000,001 values"),
        (holding_itself(), "it holds itself"),
    ],
    ids=range(5),
)
def test_a_value_with_no_faithful_form_is_refused(value, problem):
    with pytest.raises(NoFaithfulForm, match=problem):
        faithful_json(value)


def measure():
    return {"readings": np.arange(1200)}


def pay():
    return Opaque()


def test_the_model_gets_the_values_or_hears_that_the_tool_has_had_its_effect():
    agent, model = scripted(call("measure"), call("pay"), say("Ok."), tools=[measure, pay])
    agent.run("Go")
    values, error = results(model)
    assert json.loads(values) == {"readings": list(range(1200))}
    assert model.requests[-1].messages[-1].failed
    assert error == (
        "The tool has run and has had its effect, so do not repeat the call. What it returned cannot be shown: "
        "an object of type Opaque has no faithful form as text or JSON."
    )


def test_a_step_whose_value_cannot_be_kept_waits_for_a_person_and_does_not_run_again():
    paid = []

    @tool(name="pay")
    def counted():
        paid.append(1)
        return pay()

    @workflow
    async def job(flow: Flow):
        await flow.call(counted)
        return np.array((await flow.call(measure))["readings"])[-2:]

    session = job.run().session
    (item,) = job.resume(session).pending
    assert (item.kind, "type Opaque has no faithful form" in item.detail) == ("unknown", True)
    job.settle(item.id, "done")
    assert (job.resume(session).output, paid) == ([1198, 1199], [1])


def test_a_check_that_returns_an_array_could_not_start():
    agent, _ = scripted(say("Ok."), checks=[lambda _: np.arange(2).any(), lambda _: np.arange(2) > 0])
    assert [check.outcome for check in agent.run("Go").checks] == ["passed", "could_not_start"]
