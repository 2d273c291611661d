"""What a Python callable is called, says and takes, seen through partials, methods, decorators and `__call__`.

`inspect.signature` is not enough. It shows a partial's keywords as defaults that a caller may replace, it loses a
partial that was given `update_wrapper`, and it evaluates either every annotation or none.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
# The first name in an annotation's text, such as `Call` in `Optional[Call[Shop]]`.
_HEAD = re.compile(r"['\"]?(?:(?:\w+\.)*(?:Optional|Annotated)\[)*([\w.]+)")
# A decorator's attribute for what `local_types` found while the defining function still ran.
LOCAL_TYPES = "_local_types"


def layers(function: Any) -> Iterator[Any]:
    """Yield a callable, then each that it calls in turn, down to the function that was written."""
    seen = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        yield function
        function = _inner(function)


def _inner(function: Any) -> Any:
    if isinstance(function, partial):
        return function.func
    if inspect.ismethod(function):
        return function.__func__
    if inspect.isclass(function):
        return None
    # Not `getattr`, to which a client with `__getattr__` would answer anything.
    if "__wrapped__" in getattr(function, "__dict__", ()):
        return function.__wrapped__
    if inspect.isroutine(function) or not callable(function):
        return None
    return function.__call__


def name_of(function: Any) -> str:
    """The function's own name. A callable object has its class's."""
    for layer in layers(function):
        if inspect.ismethod(layer):
            continue
        name = getattr(layer, "__name__", None)
        inner = _inner(layer)
        # `wraps` finds no name on a partial or an object, and leaves the wrapper its own.
        is_wrappers = inspect.isfunction(layer) and inner is not None and name == layer.__code__.co_name
        if isinstance(name, str) and not is_wrappers:
            return name
        if _is_object(layer):
            return type(layer).__name__
    return ""


def _is_object(layer: Any) -> bool:
    """Whether it is an instance of a class with `__call__`, and wraps nothing."""
    if isinstance(layer, partial) or inspect.isroutine(layer) or inspect.isclass(layer):
        return False
    return "__wrapped__" not in getattr(layer, "__dict__", ())


def docstring_of(function: Any) -> str:
    """The function's own docstring. A callable object has that of its `__call__`, or else its class's."""
    for layer in layers(function):
        inner = _inner(layer)
        if _is_object(layer):
            text = getattr(inner, "__doc__", None) or layer.__doc__ or ""
            # A dataclass makes one up from its fields, whose defaults are not for a model to read.
            return "" if text.startswith(f"{type(layer).__name__}(") else inspect.cleandoc(text)
        # What a wrapper has only copied is judged where it came from.
        is_copy = inner is not None and not inspect.ismethod(layer) and layer.__doc__ == inner.__doc__
        if not is_copy and layer.__doc__ != partial.__doc__ and (found := inspect.getdoc(layer)):
            return found
    return ""


def local_types(function: Any) -> dict[str, Any]:
    """The types among the variables of the functions around its definition, as far as those are still running.

    A postponed annotation is only text, so nothing else keeps what it names.
    """
    *_, written = layers(function)
    if not inspect.isfunction(written) or "<locals>" not in written.__qualname__:
        return {}
    named = set(re.findall(r"\w+", str(_as_written(written))))
    found: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame:
        if frame.f_globals is written.__globals__ and _defines(frame.f_code, written.__code__):
            kept = {name: value for name, value in frame.f_locals.items() if name in named or _is_type(value)}
            found = kept | found
        frame = frame.f_back
    return found


def _defines(outer: CodeType, code: CodeType) -> bool:
    return any(each is code or _defines(each, code) for each in outer.co_consts if isinstance(each, CodeType))


def _is_type(value: object) -> bool:
    # By `type`, since `isinstance` would wake a lazy proxy.
    return issubclass(type(value), type) or type(value).__module__ in ("typing", "types")


def _as_written(function: Any) -> inspect.Signature:
    """A signature whose annotations need not be defined."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


class Callee:
    """A callable, with the `parameters` that are left to its caller and the arguments that are `fixed` by partials.

    Raises `TypeError` or `ValueError` for one whose signature cannot be read.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._layers = list(layers(function))
        self.fixed: dict[str, Any] = {}
        self._signature = self._read(self._layers)
        self.parameters = list(self._signature.parameters.values())
        self.returns = self._signature.return_annotation

    def _read(self, remaining: Sequence[Any]) -> inspect.Signature:
        layer, *inner = remaining
        if isinstance(layer, partial):
            return self._without(self._read(inner), layer.args, layer.keywords)
        if inspect.ismethod(layer):
            signature = self._read(inner)
            parameters = list(signature.parameters.values())
            if parameters and parameters[0].kind not in _VARIADIC:
                del parameters[0]
            return signature.replace(parameters=parameters)
        if inner and not self._states_signature(layer, inner[0]):
            return self._read(inner)
        return _as_written(layer)

    @staticmethod
    def _states_signature(layer: Any, inner: Any) -> bool:
        stated = getattr(layer, "__dict__", {}).get("__signature__")
        return stated is not None and stated is not getattr(inner, "__signature__", None)

    def _without(
        self, signature: inspect.Signature, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> inspect.Signature:
        """Take a partial's arguments out of a signature. It may set again what an inner partial has fixed."""
        new = {name: value for name, value in keywords.items() if name not in self.fixed}
        bound = signature.bind_partial(*arguments, **new).arguments
        self.fixed |= {**bound, **keywords}
        left = []
        by_name_only = False
        for parameter in signature.parameters.values():
            if parameter.name in bound:
                by_name_only |= parameter.name in keywords
            elif by_name_only and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                left.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            elif not (by_name_only and parameter.kind is parameter.VAR_POSITIONAL):
                left.append(parameter)
        return signature.replace(parameters=left)

    @property
    def is_generator(self) -> bool:
        """Whether calling it only makes a generator. A decorator around one may well run it."""
        outermost = next(filter(inspect.isfunction, self._layers), None)
        return inspect.isgeneratorfunction(outermost) or inspect.isasyncgenfunction(outermost)

    @cached_property
    def namespace(self) -> dict[str, Any]:
        """The names that its annotations may use beside those of its module."""
        written = self._layers[-1]
        names = local_types(written)
        for layer in self._layers:
            names |= getattr(layer, "__dict__", {}).get(LOCAL_TYPES, {})
            if inspect.ismethod(layer):
                owner = layer.__self__ if inspect.isclass(layer.__self__) else type(layer.__self__)
                for each in reversed(owner.__mro__):
                    names |= {name: value for name, value in vars(each).items() if _is_type(value)}
        if inspect.isfunction(written):
            for name, cell in zip(written.__code__.co_freevars, written.__closure__ or (), strict=True):
                with suppress(ValueError):
                    names[name] = cell.cell_contents
        return names | {each.__name__: each for each in getattr(written, "__type_params__", ())}

    @property
    def _globals(self) -> dict[str, Any]:
        written = self._layers[-1]
        module = sys.modules.get(getattr(written, "__module__", ""))
        return getattr(written, "__globals__", None) or getattr(module, "__dict__", {})

    def evaluated(self, annotation: Any) -> Any:
        """An annotation with its text turned into types. It may raise anything, as the text is code."""
        if type(annotation) is type:
            return annotation
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return get_type_hints(holder, self._globals, self.namespace, include_extras=True)["value"]

    def is_annotated_as(self, annotation: Any, kind: type) -> bool:
        """Whether an annotation is this class, with any type arguments, which need not be defined."""
        with suppress(Exception):
            return _is_kind(self.evaluated(annotation), kind)
        text = getattr(annotation, "__forward_arg__", annotation)
        if not isinstance(text, str):
            return _is_kind(annotation, kind)
        head = _HEAD.match(text)
        if head is None:
            return False
        try:
            return _is_kind(eval(head[1], self._globals, self.namespace), kind)
        except (NameError, AttributeError, SyntaxError):
            return head[1].rpartition(".")[2] == kind.__name__

    def by_name(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of a call that gives each parameter the value of its name."""
        named = dict(values)
        return [named.pop(each.name) for each in self.parameters if each.kind is each.POSITIONAL_ONLY], named

    def in_order(self, *values: Any) -> tuple[list[Any], dict[str, Any]]:
        """The arguments of a call that gives the first parameters these values, also behind a partial's keyword."""
        pairs = zip(self.parameters, values, strict=False)
        named = {each.name: value for each, value in pairs if each.kind is each.KEYWORD_ONLY}
        if any(each.kind is each.VAR_POSITIONAL for each in self.parameters):
            named = {}
        return list(values[: len(values) - len(named)]), named


def _is_kind(annotation: Any, kind: type) -> bool:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _is_kind(get_args(annotation)[0], kind)
    if origin in (Union, UnionType):
        return all(each is type(None) or _is_kind(each, kind) for each in get_args(annotation))
    return (origin or annotation) is kind
