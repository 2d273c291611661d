"""The surfaces that can be read from the code: Python, commands, routes, files' keys, events and operations."""

import asyncio
import dataclasses
import dis
import inspect
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter

import tackroom
from tackroom import Agent, Result
from tests.compatibility.pinning import REQUIRED
from tests.support import surface

RESULT_FIELDS = {field.name for field in dataclasses.fields(Result)}
# Users write these, so a new member is a new demand on them.
_IMPLEMENTED = ("SandboxBackend", "Connection")
_DUNDERS = ("__enter__", "__aenter__", "__bool__", "__call__", "__iter__", "__class_getitem__")


def _demand(required, default=...):
    plain = default is None or type(default) in (bool, int, float, str)
    return {REQUIRED} if required else {"optional", *([f"default {default!r}"] if plain else [])}


def python():
    found = {}
    for module in surface.MODULES:
        for name, value in surface.exports(module).items():
            found |= python_value(f"{module}.{name}", value)
    return found


def python_value(name, value):
    if inspect.isfunction(value):
        waits = inspect.iscoroutinefunction(value)
        return {name: {"async" if waits else "not async"}} | _arguments(name, surface.parameters(value))
    if not inspect.isclass(value):
        return {name: set()}
    bases = {f"a {base.__name__}" for base in value.__mro__[1:-1] if issubclass(base, Exception)}
    found = {name: bases | {f"has {each}" for each in _DUNDERS if any(each in vars(base) for base in value.__mro__)}}
    if (parameters := surface.constructor_parameters(value)) is not None:
        found |= {f"{name} ()": set()} | _arguments(f"{name} ()", parameters)
    found |= _attributes(name, value)
    for member, method in surface.methods(value).items():
        found |= python_value(f"{name} {member}", method)
        found[f"{name} {member}"] |= {REQUIRED} if value.__name__ in _IMPLEMENTED else set()
    return found


def _arguments(owner, parameters):
    found = {}
    for place, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            found[f"{owner} {'*' if each.kind is each.VAR_POSITIONAL else '**'}"] = set()
            continue
        word = f"#{place}" if each.kind is each.POSITIONAL_ONLY else each.name
        found[f"{owner} {word}"] = _demand(each.default is each.empty, each.default)
        found[f"{owner} {word}"] |= set() if each.kind is each.KEYWORD_ONLY else {f"at {place}"}
        found[f"{owner} {word}"] |= set() if each.kind is each.POSITIONAL_ONLY else {"by name"}
    return found


def _attributes(owner, cls, depth=2):
    """Also the fields of what a field holds, such as `result.usage.cost_usd`, whose class no user names."""
    found = {}
    for base in surface.own_bases(cls):
        if inspect.isfunction(begin := vars(base).get("__init__")):
            stored = (each.argval for each in dis.get_instructions(begin) if each.opname == "STORE_ATTR")
            found |= {f"{owner} {name}": set() for name in stored if surface.is_public(name)}
        for name, annotation in inspect.get_annotations(base).items():
            if surface.is_public(name):
                found[f"{owner} {name}"] = set()
                for inner in (annotation, *get_args(annotation)) if depth else ():
                    found |= _attributes(f"{owner} {name}", inner, depth - 1) if dataclasses.is_dataclass(inner) else {}
    return found


def commands(app=None):
    found = {}
    for name, command in surface.commands(app).items():
        found[name] = set()
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            traits = _demand(each.required, getattr(each.default, "value", each.default))
            traits |= {f"takes {choice}" for choice in surface.choices(each)}
            traits |= {"repeatable"} if each.multiple or each.nargs == -1 else set()
            if each in arguments:
                found[f"{name} <{each.name}>"] = traits | {f"at {arguments.index(each)}"}
            else:
                traits.add("a switch" if each.is_flag else "takes a value")
                found |= {f"{name} {flag}": traits for flag in (*each.opts, *each.secondary_opts)}
    return found


def schema(name, document, start=None, *, read=False):
    """What users write may come to accept more. What they `read` may not come to be of another type, or be left out."""
    found = defaultdict(set)

    def visit(name, given, above):
        options = [each for each in surface.alternatives(given, document) if not any(each is seen for seen in above)]
        types = {kind for each in options for kind in surface.types_of(each)}
        if read:
            found[name] |= {" or ".join(sorted(types - {"null"})) or "null"} | (
                {"not null"} if "null" not in types else set()
            )
        else:
            found[name] |= {f"takes {kind}" for kind in types}
        for each in options:
            found[name] |= {f"may be {json.dumps(value)}" for value in surface.values_of(each)}
            if not read and "string" in surface.types_of(each) and not surface.values_of(each):
                found[name].add("any text")
            fields = each.get("properties", {})
            if read and name != "result" and fields.keys() >= RESULT_FIELDS:
                found[name].add("a result")
                visit("result", each, ())
                fields = {key: field for key, field in fields.items() if key not in RESULT_FIELDS}
            for key, field in fields.items():
                needed = key in each.get("required", ())
                demand = ({"always there"} if needed else set()) if read else _demand(needed, field.get("default", ...))
                found[f"{name} {key}"] |= demand
                visit(f"{name} {key}", field, (*above, each))
            for entry in surface.entries_of(each):
                visit(f"{name} *", entry, (*above, each))
            if each.get("items"):
                visit(f"{name} []", each["items"], (*above, each))

    visit(name, document if start is None else start, ())
    return dict(found)


def routes(app=None):
    from fastapi.routing import iter_route_contexts

    from tackroom.server.serving import routes

    app = app or routes()
    document, found = app.openapi(), {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            found[name := f"{method.upper()} {path}"] = set()
            for each in operation.get("parameters", ()):
                found |= schema(place := f"{name} {each['in']}:{each['name']}", document, each["schema"])
                found[place] |= _demand(each.get("required"), each["schema"].get("default", ...))
            body = operation.get("requestBody", {})
            for content in body.get("content", {}).values():
                found |= schema(f"{name} body", document, content["schema"])
                found[f"{name} body"] |= _demand(body.get("required"))
            for status, response in operation["responses"].items():
                found[place := f"{name} {status}" if status < "400" else "error"] = set()
                for kind, content in response.get("content", {}).items():
                    found |= schema(place, document, content.get("schema", {}), read=True)
                    found[place].add(kind)
    # OpenAPI leaves these out, and yet a scraper, an identity provider or a sent link holds their address.
    unlisted = ("/openapi.json", "/metrics", "/sign-in/link", "/sign-in/oidc/callback", "/sessions/{session}")
    paths = {route.path for route in iter_route_contexts(app.routes) if "GET" in route.methods}
    return found | {f"GET {path}": set() for path in unlisted if path in paths}


def keys():
    from tackroom.evals.cases.keys import CaseKeys

    return (
        schema("tackroom.yaml", surface.manifest_schema())
        | schema("policy.yaml", surface.policy_schema())
        | schema("case", CaseKeys.model_json_schema())
    )


def events():
    """An old journal is input to a new tackroom, so the rules for what users write hold for it."""
    from tackroom.journal.events import KINDS

    adapters = [(f"{kind}/{version}", "validation", TypeAdapter(cls)) for (kind, version), cls in KINDS.items()]
    starts, document = TypeAdapter.json_schemas(adapters)
    found = {}
    for (name, _), start in starts.items():
        found |= schema(name, document, start)
    return found


def operations():
    """What a deployment relies on: variables, metrics, the kinds of message in a stream, and a webhook's fields."""
    from tackroom.fleet import worker as of_a_worker
    from tackroom.server import metrics as of_a_server
    from tackroom.sessions.notify import notice
    from tackroom.testing import ScriptedModel, say

    source = "".join(path.read_text() for path in Path(tackroom.__file__).parent.rglob("*.py"))
    # As a whole string or in an assignment, since a message may go on naming one that is gone.
    variables = set(re.findall(r'(?:"|export )(TACKROOM_[A-Z_]*[A-Z])["=]', source)) - {"TACKROOM_COMMAND"}
    found = {f"variable {name}": set() for name in variables}
    for registry in (of_a_server.Metrics().registry, of_a_worker.WorkerMetrics(lambda: 0)._registry):
        found |= {f"metric {each.name}": {each.type} for each in registry.collect() if "tackroom" in each.name}
    result = Agent(ScriptedModel([say("Done.")]), store="memory").run("Go")
    found |= {f"webhook {name}": set() for name in json.loads(notice(result, "json", "https://example.com").body)}
    return found | {f"stream {kind}": set() for kind in asyncio.run(_kinds_in_a_stream(result))}


async def _kinds_in_a_stream(result):
    from tackroom.control.sessions.streaming import SessionChanged, SessionIdle, TextUpdate
    from tackroom.journal.events import Entry, UserSaid
    from tackroom.server.streams import as_events

    async def news():
        for item in (Entry(1, 0, UserSaid("Go"), ""), TextUpdate("Done."), SessionChanged(), SessionIdle(result)):
            yield item

    sent = b"".join([message async for message in as_events(news(), stay=False)])
    return re.findall(r"(?m)^event: (\w+)", sent.decode())


SURFACES = {each.__name__: each for each in (python, commands, routes, keys, events, operations)}
