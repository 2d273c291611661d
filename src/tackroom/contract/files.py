"""The parts of a contract that judge files: protected paths and check commands."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tackroom.core.checks import CheckResult
from tackroom.core.globs import glob_matcher
from tackroom.core.ids import digest
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.core.units import format_duration

KEPT_OUTPUT = 8000
_LISTED_PATHS = 20
_COMPARED_BYTES = 16 * 2**20
# The shell's own codes for "cannot execute" and "not found".
_NEVER_RAN = (126, 127)
_NO_MODULE = re.compile(r"\S*python[\d.]*: No module named (\w+)")


def check_protected(patterns: Sequence[str], changed: Sequence[str]) -> Iterator[CheckResult]:
    for pattern in patterns:
        touched = list(filter(glob_matcher(pattern), changed))
        more = [f"and {len(touched) - _LISTED_PATHS} more"] if len(touched) > _LISTED_PATHS else []
        yield CheckResult(
            pattern, "protect", "failed" if touched else "passed", "\n".join(touched[:_LISTED_PATHS] + more)
        )


async def check_command(
    command: str, sandbox: SandboxHandle, changed: Sequence[str], timeout: float, evidence_file: str = ""
) -> CheckResult:
    result = await sandbox.run(
        f"export TACKROOM_EVIDENCE={shlex.quote(evidence_file)}; {command}", timeout=timeout, keep=KEPT_OUTPUT
    )
    output = result.output
    text = f"{output.head}\n[{output.omitted} bytes left out]\n{output.tail}" if output.omitted else output.head
    if result.limit:
        text += f"\n[it reached the sandbox's {result.limit} limit]"
    if result.timed_out:
        text += f"\n[stopped after {format_duration(timeout)}]"
    if result.exit_code == 0:
        return CheckResult(command, "command", "passed", text, 0)
    # Where the shell complains of a file that the agent changed, the fault is the agent's and it can mend it.
    names = map(posixpath.basename, changed)
    never_ran = result.exit_code in _NEVER_RAN and _complained_of(text).isdisjoint(names)
    if module := _NO_MODULE.fullmatch(text.strip()):
        never_ran = not any(module[1] in re.split(r"[/.]", path) for path in changed)
    return CheckResult(command, "command", "could_not_start" if never_ran else "failed", text, result.exit_code)


async def check_without_rewriting(
    command: str, sandbox: SandboxHandle, changed: Sequence[str], timeout: float, evidence_file: str = ""
) -> CheckResult:
    """Checks share a sandbox. After one that mends the agent's files, the next would judge what is on no branch."""
    before = await _digests(sandbox, changed)
    result = await check_command(command, sandbox, changed, timeout, evidence_file)
    if result.outcome == "passed" and (rewritten := before.items() - (await _digests(sandbox, changed)).items()):
        paths = ", ".join(sorted(path for path, _ in rewritten)[:_LISTED_PATHS])
        return replace(
            result, outcome="failed", output=f"It rewrote {paths}. Run it yourself, so that it changes nothing."
        )
    return result


async def _digests(sandbox: SandboxHandle, paths: Sequence[str]) -> dict[str, str]:
    found = {}
    for path in paths:
        with suppress(SandboxRefusal):
            found[path] = digest(await sandbox.read(path, limit=_COMPARED_BYTES))
    return found


def _complained_of(output: str) -> set[str]:
    """The shell names a file before a colon."""
    return {posixpath.basename(name) for line in output.splitlines() for name in line.split(": ")[:-1]}
