"""Making a workspace for a session, or for a sandbox that is used alone."""

import re
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tackroom.core.sandbox import SandboxHandle
from tackroom.runtime.backends import backend_named
from tackroom.runtime.project import Project
from tackroom.runtime.workspace import GitWorkspace, create_workspace


async def new_workspace(
    home: Path, session: str, project: Project | None, sandbox: str, *, dirty: bool
) -> tuple[GitWorkspace, tuple[str, ...]]:
    """With no project, the workspace starts empty."""
    with ExitStack() as stack:
        if project is None:
            empty = stack.enter_context(tempfile.TemporaryDirectory(prefix="workspace-"))
            project = Project(Path(empty).resolve(), is_repository=False)
        return await create_workspace(home, session, project, backend_named(sandbox), dirty=dirty)


async def missing_programs(checks: Sequence[str], sandbox: SandboxHandle) -> list[str]:
    """Warnings of checks that will not start, given while stopping is still free. The agent may yet mend the cause."""
    warnings = []
    for check in checks:
        program = re.match(r"\s*([\w.+-]+)(\s|$)", check)
        if program and (await sandbox.run(f"command -v -- {program[1]}", timeout=10, keep=1000)).exit_code:
            warnings.append(f"The check `{check}` will not start: there is no '{program[1]}' on the sandbox's PATH.")
    return warnings
