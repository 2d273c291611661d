"""What is public, read from the code. The pins and the reference are both made from this."""

import inspect
import json
from importlib import import_module
from typing import Unpack, get_args, get_origin, get_overloads, get_type_hints

import typer

# The modules that the docs tell users to import from. Where no names are listed, all that it exports is public.
MODULES = {
    "tackroom": (),
    "tackroom.testing": (),
    "tackroom.testing.conformance": (),
    "tackroom.harness.kit": (),
    "tackroom.agentcore": (),
    "tackroom.agui": (),
    "tackroom.core.backend": ("Connection", "Finding", "Layer", "SandboxBackend", "SandboxSpec"),
    "tackroom.core.grants": ("Enforcement", "Grants", "Mount", "Resources", "SetupStep"),
    "tackroom.runtime.backends": ("backend_named",),
}
_MADE_BY_TACKROOM = ("Conversation", "Flow", "Turn", "Workflow")


def is_public(name):
    return not name.startswith("_")


def exports(module_name):
    module = import_module(module_name)
    names = MODULES[module_name] or getattr(module, "__all__", None) or filter(is_public, vars(module))
    return {name: getattr(module, name) for name in sorted(names)}


def own_bases(cls):
    """The class and those of its bases that are not Python's or a library's, the most basic first."""
    return [base for base in reversed(cls.__mro__) if base.__module__.partition(".")[0] == cls.__module__.split(".")[0]]


def methods(cls):
    """With properties. A suite's tests are not for anybody to call."""
    found = {name: value for base in own_bases(cls) for name, value in vars(base).items()}
    return {
        name: getattr(value, "__func__", value)
        for name, value in found.items()
        if is_public(name) and not name.startswith("test_")
        if inspect.isfunction(value) or isinstance(value, property | classmethod | staticmethod)
    }


def parameters(function):
    """As a caller sees them: without `self`, and with the names that `**rest` stands for where the code has them."""
    given = [each for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")]
    if not given or (rest := given[-1]).kind is not rest.VAR_KEYWORD:
        return given
    if get_origin(rest.annotation) is Unpack:
        hints = get_type_hints(get_args(rest.annotation)[0])
        defaults = _defaults_of(function)
        named = [inspect.Parameter(n, rest.KEYWORD_ONLY, default=defaults[n], annotation=hints[n]) for n in hints]
    else:
        others = _passed_on_to(function) or get_overloads(function)
        named = [each for other in others for each in inspect.signature(other).parameters.values()]
        named = [each for each in named if each.kind is each.KEYWORD_ONLY]
    known = {each.name for each in given}
    return [*given[:-1], *({each.name: each for each in named if each.name not in known}.values() or [rest])]


def _defaults_of(function):
    """A `TypedDict` has none. An agent's, which a workflow shares, and a run's are where they are used."""
    from tackroom.api.agent_spec import build_agent_spec
    from tackroom.api.run_options import prepare_run

    if "options" in inspect.signature(function).parameters:
        return prepare_run.__kwdefaults__
    defaults = build_agent_spec.__kwdefaults__ | {"store": None}
    # A workflow is named after its function.
    return defaults | {"name": ...} if function.__name__ == "workflow" else defaults


def _passed_on_to(function):
    from tackroom.api.manifests import binding_from_manifest

    return [binding_from_manifest] if function.__qualname__ == "Agent.from_manifest" else []


def constructor_parameters(cls):
    """None for a class that only tackroom makes."""
    if cls.__name__ in _MADE_BY_TACKROOM or getattr(cls, "_is_protocol", False):
        return None
    return parameters(cls.__init__) if inspect.isfunction(cls.__init__) else []


def commands(app=None):
    """Each command and group of commands, by the words that name it."""
    if app is None:
        from tackroom.cli.app import build_app

        app = build_app()

    def walk(name, command):
        yield name, command
        for word, below in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", below)

    return dict(walk("tackroom", typer.main.get_command(app)))


def choices(parameter):
    # Docling holds Typer below 0.28, where a parameter has its choices in its type.
    if not hasattr(parameter, "type_descriptor"):
        return list(getattr(parameter.type, "choices", ()))
    annotation = parameter.type_descriptor.annotation
    return [each.value for each in getattr(annotation, "__members__", {}).values()]


def alternatives(schema, document):
    """The plain JSON Schemas that a value may fit, with references followed."""
    if reference := schema.get("$ref"):
        schema = document
        for step in reference.split("/")[1:]:
            schema = schema[step]
        return alternatives(schema, document)
    either = schema.get("anyOf") or schema.get("oneOf")
    return [plain for each in either for plain in alternatives(each, document)] if either else [schema]


def types_of(plain):
    kind = plain.get("type", "any")
    return kind if isinstance(kind, list) else [kind]


def values_of(plain):
    return [plain["const"]] if "const" in plain else plain.get("enum", [])


def entries_of(plain):
    """The schemas of a mapping's values."""
    given = [plain.get("additionalProperties"), *plain.get("patternProperties", {}).values()]
    return [each for each in given if each and isinstance(each, dict)]


def manifest_schema():
    from tackroom.manifest.template import json_schema

    return json.loads(json_schema())


def policy_schema():
    from tackroom.control.policy.organisation import Organisation

    return type(Organisation().keys).model_json_schema()
