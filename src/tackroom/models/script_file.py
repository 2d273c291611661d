"""Parsing the script file of a `scripted:FILE` model, in YAML or JSON. docs/guides/testing.md has the format."""

import json
import math
from collections.abc import Collection
from pathlib import Path
from typing import Any, get_args

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.messages import ToolCall
from tackroom.core.model import Model, Price, Stop, Usage
from tackroom.core.util.text import UTF8_BOM
from tackroom.models.scripted import ScriptedModel, ScriptedReply

_CALL_KEYS = ("shell", "call", "arguments")
_REPLY_KEYS = (*_CALL_KEYS, "say", "calls", "stop", "reasoning", "usage", "delay", "pace")
_USAGE_KEYS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens")
_PRICE_KEYS = ("input", "output", "cached", "cache_write")


def open_script(model: Model) -> ScriptedModel:
    path = Path(model.name.partition(":")[2])
    document = _read(path)
    if not isinstance(document, dict):
        document = {"replies": document}
    script = _mapping(document, str(path), ("replies", "price", "context_window", "max_output"))
    if not isinstance(script.get("replies"), list) or not script["replies"]:
        raise UsageError(f"{path}: the script has no list of replies. Write one, such as `- say: Hello`.")
    price = _price(script["price"], f"{path}: price") if "price" in script else None
    sizes = {key: _count(script[key], f"{path}: {key}") for key in ("context_window", "max_output") if key in script}
    return ScriptedModel(
        [reply_of(entry, f"{path}: reply {number}") for number, entry in enumerate(script["replies"], 1)],
        name=model.name,
        price=model.price or price,
        context_window=model.context_window or sizes.get("context_window"),
        max_output=model.max_output or sizes.get("max_output"),
    )


def _read(path: Path) -> object:
    try:
        text = path.read_text(encoding=UTF8_BOM)
    except OSError as error:
        raise UsageError(f"Cannot read the script {path}: {error.strerror}. Check the path after scripted:.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not UTF-8. Save the script as UTF-8.") from None
    if path.suffix == ".json":
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise UsageError(f"{path}:{error.lineno}: the script is not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise UsageError(f"{path}: the script is nested too deep to read. Flatten it.") from None

    from tackroom.core.util.yaml_reader import parse_yaml

    return parse_yaml(text, str(path), with_lines=False)


def reply_of(entry: object, where: str) -> ScriptedReply:
    """Parse one entry of a script. `where` locates it in error messages."""
    if isinstance(entry, str) and entry.startswith(("say:\xa0", "call:\xa0")):
        raise UsageError(f"{where}: a no-break space follows its colon. Type an ordinary space there.")
    if isinstance(entry, str):
        return ScriptedReply(entry)
    fields = _mapping(entry, where, _REPLY_KEYS)
    listed = fields.get("calls", [])
    if not isinstance(listed, list):
        raise UsageError(f"{where}: calls must be a list.")
    calls = [_call(fields, where)] if fields.keys() & _CALL_KEYS else []
    for number, item in enumerate(listed, 1):
        calls.append(_call(_mapping(item, f"{where}: call {number}", _CALL_KEYS), f"{where}: call {number}"))
    stop = fields.get("stop", "end")
    if stop not in get_args(Stop):
        raise UsageError(f"{where}: stop cannot be '{stop}'. {did_you_mean(str(stop), get_args(Stop))}")
    text = _text(fields.get("say", ""), f"{where}: say")
    reasoning = _text(fields["reasoning"], f"{where}: reasoning") if "reasoning" in fields else None
    usage = _usage(fields["usage"], f"{where}: usage") if "usage" in fields else None
    delay = _amount(fields.get("delay", 0), f"{where}: delay")
    pace = _amount(fields.get("pace", 0), f"{where}: pace")
    return ScriptedReply(
        text=text, calls=tuple(calls), stop=stop, reasoning=reasoning, usage=usage, delay=delay, pace=pace
    )


def _call(fields: dict[str, Any], where: str) -> ToolCall:
    if "shell" in fields and not fields.keys() & ("call", "arguments"):
        return ToolCall("shell", json.dumps({"command": _text(fields["shell"], f"{where}: shell")}))
    if "call" not in fields or "shell" in fields:
        raise UsageError(f"{where}: a call is either `shell: COMMAND`, or `call: TOOL` with its `arguments`.")
    name = _text(fields["call"], f"{where}: call")
    arguments = fields.get("arguments", {})
    try:
        return ToolCall(name, arguments if isinstance(arguments, str) else json.dumps(arguments, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{where}: the arguments are not JSON ({error}). Put that value in quotes.") from None


def _usage(value: object, where: str) -> Usage:
    counts = {key: _count(count, f"{where}: {key}") for key, count in _mapping(value, where, _USAGE_KEYS).items()}
    return Usage(**counts, estimated=False)


def _price(value: object, where: str) -> Price:
    rates = {key: _amount(rate, f"{where}: {key}") for key, rate in _mapping(value, where, _PRICE_KEYS).items()}
    if not {"input", "output"} <= rates.keys():
        raise UsageError(f"{where} needs both input and output, in USD per million tokens.")
    return Price(rates["input"], rates["output"], rates.get("cached"), rates.get("cache_write"))


def _mapping(value: object, where: str, keys: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a mapping, with keys from: {', '.join(keys)}.")
    for key in value:
        if key not in keys:
            raise UsageError(f"{where}: there is no key called '{key}'. {did_you_mean(str(key), keys)}")
    return value


def _text(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{where} must be text, not {value!r}. Put it in quotes.")
    # YAML leaves the two escapes of a surrogate pair as two characters, where JSON joins them.
    return value.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _amount(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise UsageError(f"{where} must be a number of 0 or more, not {value!r}.")
    return value


def _count(value: object, where: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 0:
        raise UsageError(f"{where} must be a whole number of 0 or more, not {value!r}.")
    return value
