"""An agent's hooks, as functions. A command gets the event as JSON on stdin, and vetoes by failing."""

import shlex
from collections.abc import Mapping
from contextlib import AsyncExitStack
from functools import partial

from pydantic_core import to_json

from tackroom.core.config.agent import AgentConfig
from tackroom.core.hooks import Hook, HookConfig, HookEvent, Veto
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.workspace import Snapshot, Workspace
from tackroom.steps.hooks import KEPT_CHARACTERS


class CommandHooks:
    """Runs the hooks that are shell commands.

    A guard that the agent could edit would be none. So `before_call` has a sandbox of its own, with the files that the
    session began with. The others are there to look at the agent's work, and run in its sandbox.
    """

    def __init__(self, workspace: Workspace, base: Snapshot, stack: AsyncExitStack) -> None:
        self._workspace = workspace
        self._base = base
        self._stack = stack
        self._guards: SandboxHandle | None = None

    async def start(self) -> None:
        self._guards = await self._stack.enter_async_context(self._workspace.fresh(self._base))

    async def run(self, config: HookConfig, event: HookEvent) -> Veto | str:
        sandbox = self._guards if config.point == "before_call" else self._workspace.sandbox
        assert sandbox
        script = f"printf '%s\\n' {shlex.quote(to_json(event).decode())} | bash -c {shlex.quote(config.name)}"
        result = await sandbox.run(script, timeout=config.timeout, keep=KEPT_CHARACTERS)
        output = result.output
        gap = f"\n[{output.omitted} bytes left out.]\n" if output.omitted else ""
        text = (output.head + gap + output.tail).strip()
        if result.exit_code is None:
            raise TimeoutError
        if result.exit_code:
            return Veto(text or f"It ended with exit code {result.exit_code}.")
        return text


async def open_hooks(
    config: AgentConfig,
    functions: Mapping[str, Hook],
    workspace: Workspace | None,
    base: Snapshot | None,
    stack: AsyncExitStack,
) -> list[tuple[HookConfig, Hook]]:
    if not any(hook.is_command for hook in config.hooks):
        return [(hook, functions[hook.name]) for hook in config.hooks]
    assert workspace and base
    commands = CommandHooks(workspace, base, stack)
    if any(hook.is_command and hook.point == "before_call" for hook in config.hooks):
        await commands.start()
    return [(hook, partial(commands.run, hook) if hook.is_command else functions[hook.name]) for hook in config.hooks]
