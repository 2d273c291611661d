"""What a release made public stays. `scripts/update-pins` only adds: a break is made by hand, beside its changelog."""

import json
import re
from collections import defaultdict
from dataclasses import make_dataclass
from typing import Literal

import pytest
import typer
from fastapi import FastAPI
from pydantic import create_model

from tests.compatibility import declared, printed
from tests.compatibility.pinning import breaks, extended, read_pin


def assert_kept(name, now):
    pinned = read_pin(name)
    assert len(pinned) > 30
    broken = breaks(pinned, now)
    assert not broken, "\n".join(["This breaks programs that were written against a release:", *broken])
    # What is released without a pin could go again unnoticed.
    assert not now.keys() - pinned.keys(), "These are newly public. Pin them with scripts/update-pins."


@pytest.mark.parametrize("name", declared.SURFACES)
def test_all_that_was_declared_still_is(name):
    assert_kept(name, declared.SURFACES[name]())


def test_commands_still_exit_and_print_as_they_did(tmp_path):
    assert_kept("printed", printed.printed(tmp_path))


def test_each_command_that_prints_json_is_run_for_its_pin_or_left_out_for_a_reason():
    flags = [name.removeprefix("tackroom ") for name in declared.commands() if name.endswith(" --json")]
    run = {name.partition(",")[0] for name, traits in read_pin("printed").items() if "exits" in " ".join(traits)}
    assert {flag.removesuffix(" --json") for flag in flags} - run == printed.NOT_RUN


@pytest.mark.parametrize(
    ("now", "said"),
    [
        (lambda a, b=1, c=2, *, key=None, more=0: 0, []),
        (lambda a=0, b=1, key=None: 0, []),
        (lambda a, b=1: 0, ["f key is gone"]),
        (lambda x, b=1, *, key=None: 0, ["f a is gone", "f x is new, and required"]),
        (lambda a, c=2, b=1, *, key=None: 0, ["f b is no longer: at 1"]),
        (lambda a, *, b=1, key=None: 0, ["f b is no longer: at 1"]),
        (lambda a, /, b=1, *, key=None: 0, ["f a is gone", "f #0 is new, and required"]),
        (lambda a, b, *, key=None: 0, ["f b is no longer: default 1, optional"]),
        (lambda a, b=2, *, key=None: 0, ["f b is no longer: default 1"]),
        (lambda a, b=1, *, key=None, more: 0, ["f more is new, and required"]),
    ],
)
def test_a_changed_signature_is_named_and_an_addition_passes(now, said):
    released = declared.python_value("f", lambda a, b=1, *, key=None: 0)
    assert breaks(released, declared.python_value("f", now)) == said


def test_a_lost_field_is_named_also_inside_another():
    def result(*usage):
        return declared.python_value("Result", make_dataclass("Result", [("usage", make_dataclass("Usage", usage))]))

    assert breaks(result("cost"), result("cost", "tokens")) == []
    assert breaks(result("cost"), result("price")) == ["Result usage cost is gone"]


def test_a_changed_command_is_named_and_a_new_one_passes():
    def command_line(**functions):
        app = typer.Typer(callback=lambda: None)
        for name, function in functions.items():
            app.command(name)(function)
        return declared.commands(app)

    def run(task: str, repo: str, model: str = ""): ...
    def with_more(task: str, repo: str, model: str = "", dirty: bool = False): ...
    def changed(repo: str, task: str, key: str): ...

    released = command_line(run=run)
    assert breaks(released, command_line(run=with_more, chat=changed)) == []
    assert breaks(released, command_line(go=run)) == ["tackroom run is gone"]
    assert breaks(released, command_line(run=changed)) == [
        "tackroom run <task> is no longer: at 0",
        "tackroom run <repo> is no longer: at 1",
        "tackroom run --model is gone",
        "tackroom run <key> is new, and required",
    ]


def test_a_changed_route_is_named_and_a_new_field_passes():
    def api(handler, **fields):
        app = FastAPI()
        app.get("/cost", response_model=create_model("Cost", **fields))(handler)
        return declared.routes(app)

    released = api(lambda by="day": 0, usd=float, day=str)
    assert breaks(released, api(lambda by="day", limit=5: 0, usd=float, day=str, tokens=int)) == []
    assert breaks(released, api(lambda since: 0, usd=float | None, day=int)) == [
        "GET /cost query:by is gone",
        "GET /cost 200 usd is no longer: not null",
        "GET /cost 200 day is no longer: string",
        "GET /cost query:since is new, and required",
    ]


def test_a_changed_key_is_named_and_a_new_one_passes():
    def file(**fields):
        return declared.schema("file", create_model("Keys", **fields).model_json_schema())

    released = file(mode=(Literal["ask", "deny"], "ask"), checks=(str | list[str], []))
    wider = {"mode": (Literal["ask", "deny", "allow"], "ask"), "checks": (str | list[str], [])}
    assert breaks(released, file(**wider, price=(create_model("Price", input=float) | None, None))) == []
    assert breaks(released, file(mode=(Literal["ask", "no"], "ask"), checks=(list[str], []), name=str)) == [
        'file mode is no longer: may be "deny"',
        "file checks is no longer: any text, takes string",
        "file name is new, and required",
    ]


def test_changed_output_is_named_and_a_new_field_passes():
    def shape(value):
        return printed.shape("cost", value, defaultdict(set))

    released = shape([{"usd": 1.5, "day": "monday"}])
    assert breaks(released, shape([{"usd": 2, "day": "friday", "tokens": 7}])) == []
    assert breaks(released, shape([{"usd": "1.5"}])) == ["cost [] usd is no longer: number", "cost [] day is gone"]


def test_renewing_a_pin_only_adds():
    assert extended({"a": ["x"], "b": ["y"]}, {"a": {"z"}, "c": set()}) == {"a": ["x", "z"], "b": ["y"], "c": []}


def test_the_api_keeps_the_names_of_schemas_and_tags_that_generated_clients_have():
    from tackroom.server.serving import routes

    document = routes().openapi()
    schemas = document["components"]["schemas"]
    released = read_pin("openapi")
    assert set(released["schemas"]) <= set(schemas)
    assert set(released["tags"]) <= {
        tag for path in document["paths"].values() for each in path.values() for tag in each["tags"]
    }
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(document))) <= set(schemas)
