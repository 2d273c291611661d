"""Few-shot examples of everyday shell tasks. A small model follows examples far better than it follows rules."""

import re

from tackroom.core.frozen import frozen
from tackroom.core.messages import ShownFile
from tackroom.harness.small.grammars import rewrite, show_file

SHELL_RULES = (
    "You do tasks in a Linux shell. Reply with one shell command and nothing else. You then get its output and exit "
    "code. Copy file names and text from the task exactly. When the task is done, reply: Done."
)
COMMAND_RULES = (
    "You are an expert at the Linux shell. Reply with one shell command that does the whole task. When the task is "
    "done, reply: Done."
)
FILE_RULES = (
    "You are a careful programmer in a Linux shell. Reply with one shell command, or write one whole file with all "
    "the changes that the task needs. When the task is done, reply: Done."
)

_OK = "[exit code 0]"


@frozen
class Example:
    """One few-shot example: a task, each command with its result, and the final answer."""

    task: str
    steps: tuple[tuple[str, str], ...]
    answer: str = "Done."


def _editing(task: str, path: str, before: str | None, after: str) -> Example:
    result = f"{'Created' if before is None else 'Replaced'} {path} ({len(after.splitlines())} lines)."
    return Example(f"{show_file(ShownFile(path, before))}\n\n{task}", ((rewrite(path, after), result),))


# Enough for a model that generalises. A CPU takes seconds over each example, so it gets no more.
FEW = (
    Example("Write 'Back at 3 pm' into status.md", (("echo 'Back at 3 pm' > status.md", _OK),)),
    Example("Append the line 'see you soon' to the end of letter.txt", (("echo 'see you soon' >> letter.txt", _OK),)),
    Example(
        "In app.ini, change the value of retries to 5",
        (
            ("cat app.ini", f"name = demo\nretries = 2\n{_OK}"),
            ("sed -i 's/retries = 2/retries = 5/' app.ini", _OK),
        ),
    ),
)
WITH_FILES = (
    Example(
        f"{show_file(ShownFile('plan.md', 'Ship it'))}\n\nMove plan.md into the folder old",
        (("mkdir -p old && mv plan.md old/", _OK),),
    ),
    _editing("Make now.sh print the date", "now.sh", None, "date\n"),
    _editing("Make links bold in site.css", "site.css", "a { color: red }\n", "a { color: red; font-weight: bold }\n"),
    Example("Files: a.log, b.log, run.sh\n\nMake the script executable", (("chmod +x run.sh", _OK),)),
    _editing(
        "last() in seq.py raises an IndexError. Fix it.",
        "seq.py",
        "def first(items):\n    return items[0]\n\ndef last(items):\n    return items[len(items)]\n",
        "def first(items):\n    return items[0]\n\ndef last(items):\n    return items[-1]\n",
    ),
)
COMMANDS = (
    Example("Move plan.md into the folder old", (("mkdir -p old && mv plan.md old/", _OK),)),
    Example("Write 'Back at 3' into desk/status.md", (("mkdir -p desk && echo 'Back at 3' > desk/status.md", _OK),)),
    Example("Make the shell scripts executable", (("chmod +x *.sh", _OK),)),
    Example("In site.css, make every thin border thick", (("sed -i 's/thin/thick/g' site.css", _OK),)),
)
_MANY = (
    Example("Rename draft.md to final.md", (("mv draft.md final.md", _OK),)),
    Example("Delete the file old.log", (("rm old.log", _OK),)),
    Example("Make a folder called build", (("mkdir -p build", _OK),)),
    *FEW[1:],
    FEW[0],
    Example("I need a new file named OWNER with the text blue team in it.", (("echo 'blue team' > OWNER", _OK),)),
    Example(
        "Make list.txt with the content: eggs, milk and a loaf", (("echo 'eggs, milk and a loaf' > list.txt", _OK),)
    ),
    Example('Save the text "No entry" as door.cfg', (("echo 'No entry' > door.cfg", _OK),)),
    Example("Create a file a1.txt containing Nice work, Sam", (("echo 'Nice work, Sam' > a1.txt", _OK),)),
    Example("Create a file fruit.txt containing the word mango", (("echo 'mango' > fruit.txt", _OK),)),
)


def examples_for(task: str) -> list[Example]:
    """Return all examples, with those that share most words with the task last: a tiny model copies what is nearest."""
    words = _words(task)
    return sorted(_MANY, key=lambda example: len(words & _words(example.task)))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))
