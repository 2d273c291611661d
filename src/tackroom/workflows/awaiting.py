"""A step that was not awaited has not happened. Python would only warn, and let the code pay without its approval."""

from collections.abc import Callable, Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from tackroom.workflows.engine import WorkflowError

T = TypeVar("T")


class MustAwait(Coroutine[Any, Any, T]):
    """`on_dropped` gets the error that the workflow must fail with, if this is let go of and was never begun."""

    def __init__(self, name: str, work: Coroutine[Any, Any, T], on_dropped: Callable[[WorkflowError], None]) -> None:
        self._name, self._work, self._on_dropped, self._begun = name, work, on_dropped, False

    def _error(self) -> WorkflowError:
        return WorkflowError(f"{self._name} was not awaited, so it did not happen. Put `await` before it.")

    def _begin(self) -> Coroutine[Any, Any, T]:
        self._begun = True
        return self._work

    def __await__(self) -> Generator[Any, None, T]:
        return self._begin().__await__()

    def send(self, value: Any) -> Any:
        return self._begin().send(value)

    def throw(self, *error: Any) -> Any:
        return self._begin().throw(*error)

    def close(self) -> None:
        self._begin().close()

    def __bool__(self) -> NoReturn:
        self._drop()
        raise self._error()

    def __del__(self) -> None:
        self._drop()

    def _drop(self) -> None:
        if not self._begun:
            self._work.close()
            self._on_dropped(self._error())
