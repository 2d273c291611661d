"""What the stand-ins for GitHub and GitLab share: routes, pages, and the checks against an OpenAPI description."""

import json
import re
import socket
import threading
import traceback
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from hypothesis import strategies
from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.exceptions import best_match

from tests.support.servers import serving

COMMIT = "c0ffee" + "0" * 34
FORMATS = FormatChecker(())
FORMATS.checks("date-time", ValueError)(lambda text: not isinstance(text, str) or datetime.fromisoformat(text).tzinfo)


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def payloads(*keys):
    """Any JSON whose objects have these keys."""
    plain = strategies.sampled_from([None, True, -1, 7, 1.5, 10**30, "", COMMIT, "refs/heads/a", "\ud800"])
    return strategies.recursive(
        plain,
        lambda inner: strategies.lists(inner) | strategies.dictionaries(strategies.sampled_from(keys), inner),
        max_leaves=8,
    )


class Mismatch(Exception):
    """A request or an answer is not as the description says."""


class Refusal(Exception):
    def __init__(self, status, message, headers=None):
        self.reply = status, headers or {}, json.dumps({"message": message}).encode()


@dataclass
class Answer:
    """An answer that has headers or a status of its own, or that is not JSON."""

    value: object
    headers: dict
    status: int | None = None


class Description:
    """An OpenAPI description. It is stricter than its schemas are: a field that they do not name is a mismatch."""

    def __init__(self, document):
        self.document = document
        self._validator = Draft202012Validator(document, format_checker=FORMATS)

    def resolve(self, value):
        while "$ref" in value:
            _, _, kind, name = value["$ref"].split("/")
            value = self.document["components"][kind][name]
        return value

    def check(self, schema, value, what):
        if error := best_match(self._validator.evolve(schema=schema).iter_errors(value)):
            raise Mismatch(f"{what}: {error.json_path}: {error.message[:300]}")
        self._check_names([schema], value, what)

    def operation(self, method, path):
        """The template that a path fits, its operation, and the values of its parameters."""
        for template, pattern in self._patterns:
            if (found := pattern.fullmatch(path)) and (
                operation := self.document["paths"][template].get(method.lower())
            ):
                return template, operation, {name: unquote(value) for name, value in found.groupdict().items()}
        raise Mismatch(f"{method} {path} is not described")

    def check_request(self, method, path, query, body):
        template, operation, values = self.operation(method, path)
        what = f"{method} {template}"
        described = {(each["in"], each["name"]): each for each in map(self.resolve, operation.get("parameters", []))}
        given = {("path", name): value for name, value in values.items()}
        given |= {("query", name): value for name, value in query.items()}
        for key, text in given.items():
            if key not in described:
                raise Mismatch(f"{what} has no parameter {key[1]}")
            schema = described[key]["schema"]
            is_number = text.isdigit() and self.resolve(schema).get("type") != "string"
            self.check(schema, int(text) if is_number else text, f"{what}, {key[1]}")
        if missing := [key[1] for key, each in described.items() if each.get("required") and key not in given]:
            raise Mismatch(f"{what} lacks {missing}")
        if "requestBody" in operation:
            self.check(self.resolve(operation["requestBody"])["content"]["application/json"]["schema"], body, what)
        elif body is not None:
            raise Mismatch(f"{what} takes no body")
        return template, operation, values

    def completed(self, schema, value):
        """The value, with something of the right type in each required field that it lacks."""
        schema = self.resolve(schema)
        if value is None:
            return None
        for part in schema.get("allOf", []):
            value = self.completed(part, value)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self._completed_choice(choices, value)
        kind = schema.get("type", "object" if "properties" in schema else None)
        kinds = kind if isinstance(kind, list) else [kind]
        if value is ...:
            value = self._blank(schema, kinds)
        if isinstance(value, list) and "items" in schema:
            return [self.completed(schema["items"], each) for each in value]
        if isinstance(value, dict):
            properties = schema.get("properties", {})
            whole = dict.fromkeys(schema.get("required", []), ...) | value
            return {name: self.completed(properties.get(name, {}), each) for name, each in whole.items()}
        return value

    def _completed_choice(self, choices, value):
        if value is ... and {"type": "null"} in choices:
            return None
        # The first that names all of its fields, or else the first.
        for choice in choices:
            with suppress(Mismatch):
                self._check_names([choice], value, "")
                if isinstance(value, str) == (self.resolve(choice).get("type") == "string"):
                    return self.completed(choice, value)
        return self.completed(choices[0], value)

    def _blank(self, schema, kinds):
        if "enum" in schema:
            return schema["enum"][0]
        # A time fits a string with that format, and one with none.
        blanks = {"object": {}, "array": [], "string": iso(0), "integer": 1, "number": 1, "boolean": False}
        return next((blanks[kind] for kind in kinds if kind in blanks), None)

    def _check_names(self, schemas, value, what):
        parts = [part for schema in schemas for part in self._parts(schema)]
        if isinstance(value, list):
            for each in value:
                self._check_names([part["items"] for part in parts if "items" in part], each, what)
        elif isinstance(value, dict) and any(part.get("properties") for part in parts):
            for name, each in value.items():
                named = [part["properties"][name] for part in parts if name in part.get("properties", {})]
                if not named and not any(name in part.get("required", []) for part in parts):
                    raise Mismatch(f"{what} has no field {name}")
                self._check_names(named, each, what)

    def _parts(self, schema):
        schema = self.resolve(schema)
        inner = [each for key in ("allOf", "anyOf", "oneOf") for each in schema.get(key, [])]
        return [schema, *(part for each in inner for part in self._parts(each))]

    @cached_property
    def _patterns(self):
        templates = sorted(self.document["paths"], key=lambda template: template.count("{"))
        return [(each, re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", each))) for each in templates]


@dataclass
class Request:
    method: str
    path: str
    values: dict
    query: dict
    body: object
    headers: dict


def route(method, template):
    def mark(function):
        function.routes = (*getattr(function, "routes", ()), (method, template))
        return function

    return mark


class StandIn:
    """A server on loopback that keeps a little state. Its test fails if a request or an answer was a mismatch."""

    token = "dummy-token"
    # Small, so that every list of three comes in pages.
    page_size = 2

    def __init__(self, description):
        self.description = description
        self.mismatches = []
        # Each request that changed something, as its method, its template and its body.
        self.writes = []
        # The status that answers each template which the token has no right to.
        self.refused = {}
        # Set these to serve a real repository: what a branch is at, and the answer to a request outside the API.
        self.commit_of = lambda repository, branch: COMMIT
        self.outside = lambda seen, handler: (404, {}, b"")
        self.now = 1_700_000_000
        self._ids = count(100)
        self._lock = threading.Lock()
        methods = [getattr(self, name) for name, each in vars(type(self)).items() if hasattr(each, "routes")]
        self._routes = {key: method for method in methods for key in method.routes}

    def new_id(self):
        return next(self._ids)

    def tick(self):
        self.now += 1
        return iso(self.now)

    @contextmanager
    def running(self):
        with serving(self._respond) as self.server:
            yield self
        assert self.mismatches == []

    def _respond(self, seen, handler):
        # Or each answer's body would wait for the acknowledgement of its headers.
        handler.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = urlsplit(seen.path)
        if "/api/" not in address.path:
            return self.outside(seen, handler)
        try:
            with self._lock:
                body = json.loads(seen.body) if seen.body else None
                if body is not None and seen.headers.get("content-type") != "application/json":
                    raise Mismatch("a body is not marked as JSON")
                return self.respond(
                    Request(seen.method, address.path, {}, dict(parse_qsl(address.query)), body, seen.headers)
                )
        except Refusal as refusal:
            return refusal.reply
        except Mismatch as mismatch:
            self.mismatches.append(str(mismatch))
        except Exception:
            self.mismatches.append(traceback.format_exc())
        return 400, {}, json.dumps({"message": self.mismatches[-1][-250:]}).encode()

    def dispatch(self, request, path):
        template, operation, request.values = self.description.check_request(
            request.method, path, request.query, request.body
        )
        if template in self.refused:
            raise Refusal(self.refused[template], "Resource not accessible")
        answer = self._routes[request.method, template](request)
        if request.method != "GET":
            self.writes.append((request.method, template, request.body))
        if not isinstance(answer, Answer):
            answer = Answer(answer, {})
        if isinstance(answer.value, bytes):
            return answer.status or 200, answer.headers, answer.value
        status = min(operation["responses"])
        schema = self.description.resolve(operation["responses"][status])["content"]["application/json"]["schema"]
        value = self.description.completed(schema, answer.value)
        self.description.check(schema, value, f"the answer to {request.method} {template}")
        return int(status), answer.headers, json.dumps(value).encode()

    def page(self, request, items, wrap=lambda items: items):
        number = int(request.query.get("page", 1))
        end = number * self.page_size
        following = f"{self.server.url}{request.path}?{urlencode(request.query | {'page': number + 1})}"
        headers = {"link": f'<{following}>; rel="next"'} if end < len(items) else {}
        return Answer(wrap(items[end - self.page_size : end]), headers)
