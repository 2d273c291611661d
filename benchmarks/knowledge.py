"""How long a search over 100,000 passages takes.

The text is real: the documentation and source in this Python's library and packages, or in the folders that you name.
"""

import argparse
import os
import random
import re
import secrets
import sysconfig
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median

from report import print_table

from tackroom.retrieval.knowledge.chunking import cut
from tackroom.retrieval.knowledge.indexing import add
from tackroom.retrieval.knowledge.library import OpenLibrary
from tackroom.retrieval.knowledge.sources import MAX_FILE_BYTES, UnreadableSource, read_text
from tackroom.retrieval.knowledge.storage import KEY_VARIABLE

SUFFIXES, LIMIT = (".md", ".rst", ".txt", ".py", ".pyi", ".h"), 8
COMMON = [
    "What is the type of the value that is returned if the name is not set?",
    "How do I use this with a list of all the other data in the file?",
    "Can you tell me which class it is that we should use for an error, and why?",
    "If there is no default value then return none or raise a type error",
    "self def return import from class",
    "to be or not to be",
    "what is it that they do with this",
    "self",
    "py",
    "the",
]


def gather(sources: list[Path], folder: Path, wanted: int) -> list[str]:
    """Copy distinct files until they make that many passages."""
    passages, seen = [], set()
    files = sorted({path for source in sources for path in source.rglob("*") if path.suffix in SUFFIXES})
    random.Random(1).shuffle(files)
    for number, path in enumerate(files):
        try:
            text = read_text(str(path)) if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else ""
        except UnreadableSource:
            continue
        if text and hash(text) not in seen:
            seen.add(hash(text))
            (folder / f"{number}-{path.name}").write_text(text, encoding="utf-8")
            passages += [piece.text for piece in cut(path.name, text)]
        if len(passages) >= wanted:
            return passages
    raise SystemExit(f"These folders make only {len(passages):,} passages. Name more, or lower --passages.")


def queries(passages: list[str]) -> dict[str, list[str]]:
    chosen = random.Random(2)
    found = {each for text in passages for each in re.findall(r"\b[A-Z][a-z]+(?: [a-z,]+){7,25}\.", text)}
    sentences = chosen.sample(sorted(found), 200)
    return {
        "Two or three words": [" ".join(each.split()[2 : 4 + at % 2]) for at, each in enumerate(sentences[:100])],
        "A sentence from the text": sentences[100:],
        "Only common words": COMMON,
        "A task of 2,000 characters": [" ".join(chosen.sample(sentences, 40))[:2000] for _ in range(10)],
    }


def timed(work: Callable[..., object], *arguments: object, **named: object) -> tuple[float, object]:
    began = time.perf_counter()
    result = work(*arguments, **named)
    return time.perf_counter() - began, result


def searches(home: Path, name: str, kinds: dict[str, list[str]]) -> list[list[str]]:
    rows = []
    with closing(OpenLibrary(home, [name])) as library:
        library.open()
        for kind, asked in kinds.items():
            elapsed = []
            busy = []
            for query in asked:
                began = time.process_time()
                seconds, _ = timed(library.find, query, LIMIT)
                busy.append((time.process_time() - began) * 1000)
                elapsed.append(seconds * 1000)
            rows.append([name, kind, *(f"{median(each):.0f} / {max(each):.0f}" for each in (elapsed, busy))])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--passages", type=int, default=100_000)
    options = parser.parse_args()
    sources = options.folders or [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    os.environ[KEY_VARIABLE] = secrets.token_hex(32)
    with tempfile.TemporaryDirectory() as scratch:
        home, folder, rows = Path(scratch, "home"), Path(scratch, "text"), []
        folder.mkdir()
        kinds = queries(gather(sources, folder, options.passages))
        for name in ("plain", "private"):
            first, update = timed(add, home, name, [folder], private=name == "private")
            unchanged, _ = timed(add, home, name)
            (folder / "note.md").write_text(f"One more file for the {name} collection.")
            one, _ = timed(add, home, name)
            print(
                f"{name}: {update.contents.passages:,} passages from {update.contents.files:,} files, "
                f"{update.collection.path.stat().st_size / 1e6:.0f} MB. Indexed in {first:.1f} s; "
                f"again with no change in {unchanged:.2f} s, and with one changed file in {one:.2f} s.\n"
            )
            rows += searches(home, name, kinds)
    print_table(["Collection", "Query", "Search, ms: median / slowest", "Of that, on the processor"], rows)


if __name__ == "__main__":
    main()
