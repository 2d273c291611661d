"""Which of the project's files a setup step was built from, whatever its `inputs` say.

Before the step, every tracked file and directory gets an access time long past. Those that still have it afterwards
were not read. That needs no tracing, so it works in any sandbox whose file system keeps access times.
"""

import os
import re
import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.runtime import safe_files
from tackroom.runtime.git.command import join, split
from tackroom.runtime.installs.requirements import is_dependency_file
from tackroom.runtime.supervisor.wire import MAX_PAYLOAD
from tackroom.runtime.workspace.denials import Patterns

# Usual names that setuptools passes over.
_OTHER_DIRECTORY = re.compile(
    r"_.*|(unit_?)?tests?|docs?|documentation|examples?|scripts|tools|utils?|bench(marks?)?|bin|ci|news|requirements"
)
_OTHER_MODULE = re.compile(r"_.*|setup|conftest|tests?|examples?|build|noxfile|tasks|manage|bench(marks?)?")

_TIMEOUT_SECONDS = 600
# Every git command reads it.
_HEAD = ".git/HEAD"
# `cp` is the reader that is tried, since on some file systems it shares blocks and leaves the access time alone. The
# index is dated ahead, or git would read every file that was written in the same second as the index.
_MARK = """\
probe=$(mktemp ./.tackroom-XXXXXX) && echo x >"$probe" && touch -a -t 200001010000 "$probe" &&
  cp "$probe" "$probe.copy" && test -n "$(find "$probe" -atime -3650)"
noticed=$?
rm -f "$probe" "$probe.copy"
test $noticed = 0 && touch -c -t 203712310000 .git/index && xargs -0 touch -c -a -t 200001010000 <{listing}
"""
_UNREAD = """xargs -0 sh -c 'find "$@" -prune -atime +3650 -print0' sh <{listing} >{listing}.unread 2>/dev/null"""
# What an editable install leaves in the project, and what it reads there for the package's metadata alone.
_LEFT_BY_AN_INSTALL = re.compile(r"(.*/)?(\.?venv|build|.*\.egg-info|.*\.so|.*version.*\.pyi?)")
_READ_FOR_METADATA = re.compile(
    r".*\.(pyi?|md|rst)|(.*/)?(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE|HISTORY)[^/]*"
)


def discovered_packages(paths: Collection[str]) -> set[str]:
    """The names in a project's root that a Python build backend takes for its packages.

    An editable install maps only those that it found, and setuptools refuses to guess among several. Single modules
    count only where there is no package, and nothing does beside a `src` directory.
    """
    directories = {path.partition("/")[0] for path in paths if "/" in path}
    if "src" in directories:
        return set()
    packages = {f"{name}/" for name in directories if name.isidentifier() and not _OTHER_DIRECTORY.fullmatch(name)}
    modules = (path.removesuffix(".py") for path in paths if "/" not in path and path.endswith(".py"))
    return packages or {f"{name}.py" for name in modules if name.isidentifier() and not _OTHER_MODULE.fullmatch(name)}


@frozen
class Sources:
    """What of the project a setup step depends on."""

    # The files that it read.
    files: tuple[str, ...] = ()
    # The directories that it listed.
    directories: tuple[str, ...] = ()
    # What it read is not known, so all files count.
    everything: bool = False
    # Files that it needs to be there, whatever they hold.
    present: tuple[str, ...] = ()
    # The directories that the root had when it ran.
    top_level: tuple[str, ...] = ()
    # It depends on which Python packages the root has.
    finds_packages: bool = False

    def fingerprint(self, listing: Mapping[str, str]) -> dict[str, str]:
        """What of a project's files decides the step's result: content where it read, and names where it listed."""
        if self.everything:
            return dict(listing)
        directories = set(self.directories)
        top_level = set(self.top_level)
        source_files = [path for path in self.files if not is_dependency_file(path)]
        kinds = set(map(_suffix, source_files))
        root_kinds = {_suffix(path) for path in source_files if "/" not in path}

        def is_listed(path: str) -> bool:
            # Nearly any program lists the root, so what is new there counts only if the step read its kind of file.
            if "/" not in path:
                return _suffix(path) in root_kinds
            if path.partition("/")[0] not in top_level:
                return _suffix(path) in kinds
            return not directories.isdisjoint(_parents(path))

        found = {}
        for path, content in listing.items():
            if source_files and path.endswith(".gitattributes"):
                found[path] = content
            elif is_listed(path):
                found[path] = ""
        if self.finds_packages:
            found |= dict.fromkeys(discovered_packages(listing), "")
        found |= {path: "" for path in self.present if path in listing}
        return found | {path: listing.get(path, "") for path in self.files}


class SourceWatch:
    """Finds the files that a command reads in a sandbox, by their access times."""

    def __init__(self, sandbox: SandboxHandle, listing: Mapping[str, str], *, has_git: bool) -> None:
        self._sandbox = sandbox
        self._files = {path for path, content in listing.items() if content.encode().startswith(safe_files.REGULAR)}
        # Reading through a link does not show on the link, so each counts as read.
        self._links = {path for path, content in listing.items() if content.encode().startswith(safe_files.LINK)}
        self._directories = {parent for path in listing for parent in _parents(path)}
        self._top_level = _top_level(listing)
        self._listing: str | None = None
        self._head = {_HEAD} if has_git else set()
        self.ran_git = False

    async def begin(self) -> None:
        listing = (await self._sandbox.run("mktemp", timeout=_TIMEOUT_SECONDS, keep=4096)).output.head.strip()
        with suppress(SandboxRefusal):
            await self._sandbox.write(
                listing, join(os.fsencode(f"./{p}") for p in (*self._files, *self._directories, *self._head))
            )
            marked = await self._sandbox.run(
                _MARK.format(listing=shlex.quote(listing)), timeout=_TIMEOUT_SECONDS, keep=0
            )
            self._listing = listing if marked.exit_code == 0 else None

    async def end(self) -> Sources | None:
        """What was read since `begin`, or None where the sandbox cannot tell."""
        if self._listing is None:
            return None
        await self._sandbox.run(_UNREAD.format(listing=shlex.quote(self._listing)), timeout=_TIMEOUT_SECONDS, keep=0)
        try:
            printed = await self._sandbox.read(f"{self._listing}.unread", limit=MAX_PAYLOAD)
        except SandboxRefusal:
            return None
        unread = {os.fsdecode(path).removeprefix("./") for path in split(printed)}
        self.ran_git = bool(self._head - unread)
        return Sources(
            files=tuple(sorted(self._links | (self._files - unread))),
            directories=tuple(sorted(self._directories - unread)),
            top_level=self._top_level,
        )


def assumed_sources(inputs: Collection[str]) -> Sources:
    """The sources of a step whose reads cannot be seen: its `inputs`, or every file if it has none."""
    return Sources(everything=not inputs)


def inputs_among(patterns: Collection[str], listing: Mapping[str, str]) -> dict[str, str]:
    wanted = Patterns(tuple(patterns))
    return {path: content for path, content in listing.items() if wanted.match(os.fsencode(path))} if wanted else {}


def editable_installs(files: Path, left: Collection[str]) -> set[Path]:
    """The records of editable installs in the virtual environments among what a step left."""
    records = (
        record.relative_to(files)
        for path in left
        for record in (files / path).glob("lib/*/site-packages/*.dist-info/direct_url.json")
    )
    return {
        path for path in records if re.search(rb'"editable":\s*true', safe_files.read_small(files, bytes(path)) or b"")
    }


def is_only_an_install(left: Collection[str]) -> bool:
    return all(map(_LEFT_BY_AN_INSTALL.fullmatch, left))


def without_metadata(sources: Sources, listing: Mapping[str, str], left: Collection[str]) -> Sources:
    """The sources of a step that only made an editable install, less what it read for metadata.

    Python imports the modules from the project, so none goes stale.

    The install still reads some, and the README, for its version and description. Only their being there counts, or
    most changes to a Python project would need a new install.
    """
    compiled = {re.sub(r"\.[^/]*$", ".py", path) for path in left}
    read = listing.keys() if sources.everything else sources.files
    for_metadata = {path for path in read if _READ_FOR_METADATA.fullmatch(path) and not is_dependency_file(path)}
    for_metadata -= compiled
    present = () if sources.everything else tuple(sorted(for_metadata))
    files = tuple(sorted(set(read) - for_metadata))
    return Sources(files=files, present=present, top_level=_top_level(listing), finds_packages=True)


def may_read_commits(command: str, sources: Sources) -> bool:
    """Whether a step that ran git may have read files from the history. Package managers run it for other ends."""
    return re.search(r"\bgit\s", command) is not None or not any(map(is_dependency_file, sources.files))


def _top_level(listing: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted({path.partition("/")[0] for path in listing if "/" in path}))


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1]


def _parents(path: str) -> list[str]:
    return list(map(os.fsdecode, safe_files.parents(os.fsencode(path))))
