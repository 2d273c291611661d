"""A whole harness: one tool and a short prompt. It keeps the sandbox, policy, budget, recovery and change request.

Run it in a repository: python shell_only.py "Fix the failing test"
"""

import sys

from tackroom import Agent
from tackroom.harness.kit import BuiltIn, CallContext, Harness, Intent, Prompt, SandboxHandle, ToolResult


async def bash(context: CallContext, command: str) -> ToolResult:
    """Run a bash command in the project's root."""
    assert context.sandbox
    done = await context.sandbox.run(command, timeout=120, keep=8000)
    gap = f"\n[{done.output.omitted} bytes left out]\n" if done.output.omitted else ""
    return ToolResult(f"exit code {done.exit_code}\n{done.output.head}{gap}{done.output.tail}", done.exit_code != 0)


class ShellOnly(Harness):
    # "workspace" has each call snapshotted, and undone after a crash. The intent lets shell(...) rules see the command.
    tools = (BuiltIn(bash, "workspace", lambda arguments: Intent(command=arguments["command"])),)

    async def prompt(self, sandbox: SandboxHandle | None) -> Prompt:
        system = "You are a programmer with a shell. Do the task with commands, then say what you did."
        return Prompt(system, tools=tuple(tool.spec for tool in self.tools))


if __name__ == "__main__":
    agent = Agent(name="shell-only", harness=ShellOnly(), repo=".", permissions={"deny": ["shell(git clean *)"]})
    result = agent.run(sys.argv[1])
    print(result.status, result.branch, result.answer or result.error, sep="\n")
    sys.exit(result.status != "finished")
