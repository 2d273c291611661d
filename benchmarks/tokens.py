"""The size of the first request: the built-in harness with its default tools, and each guest.

The model's far end is the strict scripted server, which counts four bytes of the request as a token. A guest's first
request is the first that offers tools, since some ask for a title before that.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from fixtures import make_repository
from goal import Goal, print_goals
from peers import FOLDER

from tackroom import Agent, Limits, TackroomError
from tackroom.manifest.guests import presets
from tackroom.testing import StrictServer, say


async def first_request(guest: str | None, project: Path, home: Path) -> float:
    with StrictServer(lambda _: say("Done.")) as server:
        model = server.model(presets()[guest].speaks[0] if guest else "responses")
        result = await Agent(model, guest=guest, repo=project, store=home, limits=Limits(steps=4)).arun("Fix add")
    if not (sizes := [request.tokens for request in server.requests if request.body.get("tools")]):
        raise TackroomError(result.error or "It made no request with tools.")
    return sizes[0]


async def measure(runs: int) -> list[Goal]:
    """A size is the same at each run. The guests stay installed beside the peers."""
    with tempfile.TemporaryDirectory() as folder:
        project = make_repository(Path(folder, "project"), {"calc.py": "def add(a, b):\n    return a - b\n"})
        (FOLDER / "guests").mkdir(parents=True, exist_ok=True)
        (home := Path(folder, "home")).joinpath("work").mkdir(parents=True)
        (home / "work/guests").symlink_to(FOLDER.resolve() / "guests")
        ours, goals = await first_request(None, project, home), []
        for guest in presets():
            try:
                theirs = await first_request(guest, project, home)
            except TackroomError as error:
                print(f"{guest} is left out: {error}", file=sys.stderr)
            else:
                goals.append(Goal("First request, tokens", [ours], guest, [theirs], 0.25 if guest == "codex" else None))
        return goals


if __name__ == "__main__":
    print_goals(asyncio.run(measure(1)))
