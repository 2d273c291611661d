"""Batch files as people save them."""

import re
from contextlib import closing
from decimal import Decimal

import pytest
from pydantic import TypeAdapter

from tackroom import Flow, UsageError, workflow
from tackroom.evals.batch.cells import converted
from tackroom.evals.batch.plan import BatchPlan
from tackroom.evals.batch.rows import Columns, read_rows
from tackroom.sessions.inputs import user_message
from tests.support.sessions import scripted

TYPES = {"order_id": {"type": "string"}, "amount": {"type": "number"}, "due": {"type": "string", "format": "date"}}
SCHEMA = {"type": "object", "properties": TYPES | {"note": {"type": "string"}}, "required": ["order_id"]}
CLEAN = 'order_id,amount,due,note\n007,1234.5,2026-12-25,"a, b"\n8,2,2026-01-01,\n'
VALUES = [
    {"order_id": "007", "amount": 1234.5, "due": "2026-12-25", "note": "a, b"},
    {"order_id": "8", "amount": 2, "due": "2026-01-01"},
]


def rows_of(tmp_path, data, schema=SCHEMA, name="rows.csv", named=()):
    (path := tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return list(read_rows(path, Columns(schema, named), lambda _: None))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("2026-12-25", "25-Dec-2026").replace("2026-01-01", '"January 1, 2026"'),
        "sep=;\nOrder ID;AMOUNT;Due;Note;;\n007;1.234,50;25.12.2026;a, b;;\n;;;;;\n8;2,00;01.01.2026;;;",
        "Orders, December\t\t\n\norder-id\tamount\tdue\tnote\n007\t1,234.50\t12/25/2026\ta, b\n\n8\t2\t1/1/2026\n\n",
        'order_id, amount, due, note\n 007 , 1 234.5, 2026/12/25, "a, b"\n8, 2, 2026-01-01 00:00:00\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_rows_of_a_clean_one(tmp_path, saved):
    assert [row.value for row in rows_of(tmp_path, saved)] == VALUES


@pytest.mark.parametrize(
    ("saved", "named", "values"),
    [
        ("Report\na;b\n1;x, y\n2;z\n", (), [{"a": "1", "b": "x, y"}, {"a": "2", "b": "z"}]),
        ("Text\nHello, you\nBye\n", ("text",), [{"text": "Hello, you"}, {"text": "Bye"}]),
        ("text\nHello, you\nBye\n", (), [{"text": "Hello, you"}, {"text": "Bye"}]),
        ('\ufeff{"Text": 1}\r\n\r\n{"text": "007"}', ("text",), [{"text": 1}, {"text": "007"}]),
    ],
)
def test_with_no_schema_cells_stay_text(tmp_path, saved, named, values):
    assert [row.value for row in rows_of(tmp_path, saved, {}, named=named)] == values


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (CLEAN.replace("1234.5", '"1,234"'), "2 column 'amount': '1,234' could be 1234 or 1.234"),
        ("order_id;amount\n\n7;1.234", "3 column 'amount': '1.234' could be 1234 or 1.234"),
        (CLEAN.replace("2026-01-01", "03/04/2026"), "3 column 'due': '03/04/2026' could be 2026-03-04 or 2026-04-03"),
        (CLEAN.replace("\n8,", "\n,"), "3 column 'order_id': it is empty"),
        (CLEAN.replace('"a, b"', "a, b"), "2 it has a cell under no header"),
        ('{"order_id": "1"}\n{"order_id": \n', "2 it is not JSON"),
    ],
)
def test_a_row_that_could_be_read_two_ways_is_named_with_its_column(tmp_path, saved, said):
    (row,) = (row for row in rows_of(tmp_path, saved) if row.problem)
    assert f"{row.number} {row.problem}".startswith(said)


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        ("order_id\ncaf\u00e9".encode("cp1252"), "is not UTF-8"),
        (CLEAN.replace("order_id", "order"), "has no column 'order_id'"),
        (CLEAN.replace("note", "Amount"), "two columns are called 'amount'"),
        (CLEAN.replace('b"', "b"), "row 2: a quote is not closed"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, saved, said):
    with pytest.raises(UsageError, match=re.escape(said)):
        rows_of(tmp_path, saved)


@pytest.mark.parametrize(
    ("kind", "cell", "value"),
    [
        *(("number", cell, value) for cell, value in {"1.234": 1.234, "0,125": 0.125, "-1,234,567": -1234567}.items()),
        *(("integer", cell, value) for cell, value in {"007": 7, "12.0": 12, "1.234.567": 1234567}.items()),
        *(("integer", cell, None) for cell in ("1.5", "1.23E+11", "1.000")),
        *(("number", cell, None) for cell in ("$5", "5%", "nan", "1,23,4", "1e999")),
        ("boolean", "TRUE", True),
        ("boolean", "maybe", None),
        ("array", '["a"]', ["a"]),
    ],
)
def test_a_cell_is_converted_or_refused(kind, cell, value):
    if value is None:
        with pytest.raises(ValueError, match=re.escape(cell)):
            converted(cell, [{"type": kind}], ",")
    else:
        assert converted(cell, [{"type": kind}], ",") == value


def test_a_decimal_is_read_as_a_number_and_keeps_its_digits(tmp_path):
    schema = {"properties": {"amount": TypeAdapter(Decimal).json_schema()}}
    rows = rows_of(tmp_path, "id;amount\n1;1.234,50\n2;0,10000000000000000001\n3;1.234", schema)
    assert [row.value["amount"] for row in rows[:2]] == ["1234.50", "0.10000000000000000001"]
    assert "could be 1234 or 1.234" in rows[2].problem


def test_a_cell_that_holds_the_name_of_a_missing_column_is_no_header(tmp_path):
    with pytest.raises(UsageError, match=r"has no column 'text'\. Its header, in row 1, has: Id, Kind"):
        rows_of(tmp_path, "Id,Kind\n1,image\n2,text\n3,image\n", {}, named=["text"])


def plan_of(tmp_path, saved, task, desk):
    (path := tmp_path / "rows.csv").write_text(saved)
    return closing(BatchPlan(path, user_message(task), desk._binding.spec, "", print))


def test_a_task_can_name_a_column_with_a_unit(tmp_path):
    with plan_of(tmp_path, "Price (USD),No.\n3,7\n", '{No.}: {price (usd)} {"a": 1}', scripted()[0]) as plan:
        assert [plan.message_for(job.input).text for job in plan] == ['7: 3 {"a": 1}']


def test_a_workflows_own_types_judge_each_row_before_any_runs(tmp_path):
    @workflow
    async def pay(flow: Flow, amount: Decimal) -> None: ...

    with pytest.raises(UsageError, match="row 3: amount: Input should be a valid decimal"):
        plan_of(tmp_path, "amount\n1\n$5\n", "Pay", pay)
