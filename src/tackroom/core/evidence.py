"""What a check may know of a session, beside its answer."""

from typing import Any

from tackroom.core.frozen import frozen


@frozen
class CallRecord:
    """`result` is the whole of it, even where the model saw only a part."""

    agent: str
    tool: str
    arguments: dict[str, Any]
    outcome: str
    result: str
    approved_by: str | None


@frozen
class Evidence:
    """It comes from the journal, so the model's word counts for nothing in it. A child's `calls` are there too.

    `urls` are the network requests that were let out.
    """

    session: str
    task: str
    input: Any
    calls: tuple[CallRecord, ...]
    urls: tuple[str, ...]
    changed_files: tuple[str, ...]

    def succeeded(self, tool: str, /, **arguments: object) -> list[CallRecord]:
        """The calls of that tool that succeeded, with these arguments among theirs."""
        return [
            call
            for call in self.calls
            if (call.tool, call.outcome) == (tool, "succeeded") and arguments.items() <= call.arguments.items()
        ]
