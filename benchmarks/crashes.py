"""What a SIGKILL costs: each client is killed at three moments, and then resumed in its documented, durable way.

The tools note their effects in a file. The scripted model asks for each call that it has no answer to, as a real one
would, and takes any answer as final. Each cell is put together from that file and from what the model was sent.
"""

import argparse
import asyncio
import json
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from completions import Message, serving, text_of, tool_call
from peers import CLIENTS, start_client
from report import print_table

# A client that saves in the background gets this long to do so before the kill.
GRACE_SECONDS = 1
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Moment:
    title: str
    tool: str
    letters: tuple[str, ...]
    """To whom, in one reply of the model. The first is the call that is reported. `clients/world.py` has the stalls."""


MOMENTS = [
    Moment("After an effect, before its result", "send", ("stalls-after",)),
    Moment("The finished call of a parallel batch", "send", ("quick", "stalls-before")),
    Moment("While an approval waits", "send_if_approved", ("guarded",)),
]


@dataclass
class ScriptedModel:
    moment: Moment
    asked: Counter[str] = field(default_factory=Counter)
    told: dict[str, str] = field(default_factory=dict)

    def __call__(self, messages: list[Message]) -> list[Message]:
        calls = (call for message in messages for call in message.get("tool_calls") or ())
        letter_of = {call["id"]: json.loads(call["function"]["arguments"])["to"] for call in calls}
        self.told = {letter_of[each["tool_call_id"]]: text_of(each) for each in messages if each["role"] == "tool"}
        unanswered = [letter for letter in self.moment.letters if letter not in self.told]
        self.asked.update(unanswered)
        return [tool_call(f"{letter}-{self.asked[letter]}", self.moment.tool, to=letter) for letter in unanswered]


def describe(model: ScriptedModel, world: list[str]) -> str:
    letter = model.moment.letters[0]
    times, told = world.count(f"sent {letter}"), model.told.get(letter)
    facts = [{0: "Never ran", 1: "Ran once", 2: "Ran twice"}.get(times, f"Ran {times} times")]
    if "approved" in world and f"sent {letter}" not in world[: world.index("approved")]:
        facts[0] += ", when approved"
    if model.asked[letter] > 1:
        facts.append("the call was lost, so the model asked again")
    if f"asked about {letter}" in world:
        facts.append("a person was asked what became of it")
    elif told != f"receipt for {letter}":
        facts.append(f'the model was told "{told}"' if told else "the model got no result")
    elif times > 1:
        facts.append("nobody was told")
    return "; ".join(facts)


async def kill_and_resume(client: str, moment: Moment) -> str:
    model = ScriptedModel(moment)
    with tempfile.TemporaryDirectory() as home:
        log = Path(home, "world.log")
        log.touch()
        async with serving(model) as url:
            process = await start_client("killed", client, home, url, "start")
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while "ready to be killed" not in log.read_text():
                        assert process.returncode is None, f"{client} ended before the kill"
                        await asyncio.sleep(0.05)
                    await asyncio.sleep(GRACE_SECONDS)
                    process.kill()
                    await process.wait()
                    process = await start_client("killed", client, home, url, "resume")
                    await process.communicate()
            finally:
                if process.returncode is None:
                    process.kill()
        assert process.returncode == 0, f"{client} failed to resume"
        return describe(model, log.read_text().splitlines())


async def compare() -> tuple[list[str], list[list[str]]]:
    """A table's header and rows."""
    rows = [[client] + [await kill_and_resume(client, moment) for moment in MOMENTS] for client in CLIENTS]
    return ["", *(moment.title for moment in MOMENTS)], rows


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_table(*asyncio.run(compare()))
