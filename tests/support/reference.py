"""The pages of docs/reference, made from the code. `scripts/update-reference` writes them."""

import dataclasses
import inspect
import json
import re
import textwrap
from pathlib import Path

from tests.support import surface

FOLDER = Path(__file__).parents[2] / "docs/reference"
WIDTH = 120


def pages():
    return {"python.md": python(), "commands.md": commands(), "keys.md": keys()}


def _page(title, opening, parts):
    made = "`scripts/update-reference` makes this page from the code."
    return "\n\n".join(filter(None, [f"# {title}", _filled(f"{opening} {made}"), *parts])) + "\n"


def _filled(text, first="", rest=""):
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(" ".join(text.split()), WIDTH, initial_indent=first, subsequent_indent=rest, **options)


def _item(name, facts, text):
    facts = "; ".join(filter(None, facts))
    return _filled(name + (f" ({facts})" if facts else "") + (f": {text}" if text else ""), "- ", "  ")


def python():
    parts = []
    for module in surface.MODULES:
        parts.append(f"## {module}")
        for name, value in surface.exports(module).items():
            parts += [f"### {name}", *_described(name, value)]
    opening = (
        "Every public name. [The guide](../guides/python.md) shows them in use. A method with an async twin, which "
        "takes the same arguments, is listed once."
    )
    return _page("Python API", opening, parts)


def _described(name, value):
    if inspect.isfunction(value):
        return [_code(_function(name, value)), *_prose(value.__doc__)]
    if not inspect.isclass(value):
        if isinstance(value, dict):
            return [_filled(f"A mapping, with the keys {', '.join(f'`{key}`' for key in value)}.")]
        return [_filled(f"A type: `{_annotation(value)}`.")]
    bases = ", ".join(base.__name__ for base in value.__bases__ if issubclass(base, Exception))
    members = [_fields(value)] if dataclasses.is_dataclass(value) else [_constructor(value)]
    members += _methods(surface.methods(value))
    head = f"class {name}({bases}):" if bases else f"class {name}:"
    body = "\n\n".join(filter(None, members))
    # A dataclass with no docstring is given its signature as one.
    text = None if (value.__doc__ or "").startswith(f"{value.__name__}(") else value.__doc__
    return [*_prose(text), _code(f"{head}\n{body}" if body else f"{head} ...")]


def _methods(methods):
    for name, method in methods.items():
        if name.startswith("a") and name[1:] in methods:
            continue
        twin = methods.get(f"a{name}")
        notes = " ".join(filter(None, [method.__doc__ or (twin and twin.__doc__), twin and f"Async: `a{name}`."]))
        yield "\n".join(filter(None, [_function(name, method, "    "), _filled(notes, "        # ", "        # ")]))


def _code(text):
    return f"```pyi\n{text}\n```"


def _prose(docstring):
    for paragraph in inspect.cleandoc(docstring or "").split("\n\n"):
        if paragraph.startswith(("Args:", "Attributes:")):
            entries = re.split(r"\n    (\w+(?:, \w+)*): ", paragraph)[1:]
            yield "\n".join(
                _item(f"`{name}`", (), text) for name, text in zip(entries[::2], entries[1::2], strict=True)
            )
        else:
            yield paragraph if paragraph.startswith("    ") else _filled(paragraph)


def _annotation(annotation):
    """Spelled alike in every version of Python: no modules, and unions with bars."""
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"ForwardRef\('([^']*)'[^)]*\)", r"\1", text)
    text = re.sub(r"(?<![\w'.])(?:\w+\.)+(?=\w)|[~+]", "", text).replace("NoneType", "None")
    while found := re.search(r"\b(Union|Optional)\[", text):
        members, depth, begin = [], 0, found.end()
        for at in range(found.end(), len(text)):
            depth += (text[at] == "[") - (text[at] == "]")
            if depth < 0 or (depth == 0 and text[at] == ","):
                members.append(text[begin:at].strip())
                begin = at + 1
            if depth < 0:
                break
        text = text[: found.start()] + " | ".join(members + ["None"] * (found[1] == "Optional")) + text[begin:]
    return text


def _parameter(name, annotation, default):
    typed = "" if annotation is inspect.Parameter.empty else f": {_annotation(annotation)}"
    if default is inspect.Parameter.empty:
        return name + typed
    is_plain = default is None or type(default) in (bool, int, float, str) or default in ((), [], {}, ("*",))
    return f"{name}{typed} = {default!r}" if is_plain else f"{name}{typed} = ..."


def _fields(cls):
    lines = []
    for field in dataclasses.fields(cls):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        default = inspect.Parameter.empty if default is dataclasses.MISSING else default
        if surface.is_public(field.name):
            lines.append(_filled(_parameter(field.name, field.type, default), "    ", " " * 8))
    return "\n".join(lines)


def _constructor(cls):
    parameters = surface.constructor_parameters(cls)
    return _signature("    ", "def __init__", parameters, "") if parameters else ""


def _function(name, function, indent=""):
    if isinstance(function, property):
        function = function.fget
        returned = inspect.signature(function).return_annotation
        return indent + _parameter(name, returned, inspect.Parameter.empty)
    returned = inspect.signature(function).return_annotation
    returns = "" if returned is inspect.Signature.empty else f" -> {_annotation(returned)}"
    word = "async def" if inspect.iscoroutinefunction(function) else "def"
    return _signature(indent, f"{word} {name}", surface.parameters(function), returns)


def _signature(indent, head, parameters, returns):
    words = []
    for each, before in zip(parameters, [None, *parameters], strict=False):
        if each.kind is each.KEYWORD_ONLY and not (before and before.kind in (each.kind, each.VAR_POSITIONAL)):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(_parameter(stars + each.name, each.annotation, each.default))
    if by_place := sum(each.kind is each.POSITIONAL_ONLY for each in parameters):
        words.insert(by_place, "/")
    if len(line := f"{indent}{head}({', '.join(words)}){returns}") <= WIDTH:
        return line
    lines = (_filled(f"{word},", indent + " " * 4, indent + " " * 8) for word in words)
    return "\n".join([f"{indent}{head}(", *lines, f"{indent}){returns}"])


def commands():
    parts = []
    for name, command in surface.commands().items():
        if not command.hidden:
            flags = [_flag(each) for each in command.params if not each.hidden]
            parts += [f"## {name}", *_prose(command.help), "\n".join(flags)]
    opening = "Every command and flag. [CLI](cli.md) has results and exit codes."
    return _page("Commands and flags", opening, parts)


def _flag(parameter):
    value = "|".join(surface.choices(parameter)) or parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        name = value
    else:
        name = ", ".join([*parameter.opts, *parameter.secondary_opts]) + ("" if parameter.is_flag else f" {value}")
    default = getattr(parameter.default, "value", parameter.default)
    repeats = parameter.multiple or parameter.nargs == -1
    facts = [
        "required" if parameter.required else "",
        "repeatable" if repeats and "Repeatable" not in (parameter.help or "") else "",
        f"default `{default}`" if default and type(default) in (int, float, str) else "",
        "on by default" if default is True else "",
        f"or `{parameter.envvar}`" if parameter.envvar else "",
    ]
    return _item(f"`{name}`", facts, parameter.help)


def keys():
    parts = []
    for title, schema in (("tackroom.yaml", surface.manifest_schema()), ("policy.yaml", surface.policy_schema())):
        parts += [f"## {title}", "\n".join(dict.fromkeys(_keys("", schema, schema)))]
    opening = (
        "Every key of [a manifest](../guides/configuration.md) and of "
        "[an organisation's policy](../guides/organisation-policy.md). "
        "`NAME` is a name of yours, and `[]` an item of a list, which may also stand alone. "
        "A duration's default is in seconds."
    )
    return _page("Configuration keys", opening, parts)


def _keys(path, schema, document):
    forms = surface.alternatives(schema, document)
    # Where one item may stand for a list of one, its keys are given for the list alone.
    for plain in [form for form in forms if form.get("items")] or forms:
        for key, field in plain.get("properties", {}).items():
            name = f"{path}.{key}".lstrip(".")
            yield _item(
                f"`{name}`", _facts(field, key in plain.get("required", ()), document), field.get("description")
            )
            yield from _keys(name, field, document)
        for entry in surface.entries_of(plain):
            yield from _keys(f"{path}.NAME", entry, document)
        if plain.get("items"):
            yield from _keys(f"{path}[]", plain["items"], document)


def _facts(field, required, document):
    kinds = []
    for plain in surface.alternatives(field, document):
        kinds += [f"`{value}`" for value in surface.values_of(plain)] or surface.types_of(plain)
    yield " or ".join(dict.fromkeys(kind for kind in kinds if kind != "null"))
    yield "required" if required else ""
    if (default := field.get("default")) not in (None, "", []) and not isinstance(default, dict):
        yield f"default `{json.dumps(default)}`"
