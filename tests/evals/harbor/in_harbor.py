"""Runs in Harbor's Python: python in_harbor.py FOLDER MODEL STEPS. Prints what Harbor would learn."""

import asyncio
import json
import sys
from pathlib import Path

from boxed import execute_in
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trajectories import Trajectory
from harbor.models.trial.paths import TrialPaths

from tackroom.evals.harbor.agent import Tackroom


class Boxed(BaseEnvironment):
    start = stop = upload_file = upload_dir = download_file = download_dir = None

    @staticmethod
    def type():
        return "boxed"

    def _validate_definition(self):
        pass

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        code, output = await execute_in(self.environment_dir, command)
        return ExecResult(stdout=f"bash: no job control in this shell\n{output}", return_code=code)


async def main(folder, model, steps):
    environment = Boxed(folder, "task", "trial", TrialPaths(trial_dir=folder), EnvironmentConfig())
    # To parse a model's name, Harbor would import LiteLLM, which its environment here goes without.
    agent = Tackroom(logs_dir=folder / "agent", model_name=model, skip_model_parsing=True, max_steps=steps)
    context = AgentContext()
    await agent.setup(environment)
    running = asyncio.ensure_future(agent.run("Fix calc.py.", environment, context))
    # Harbor cancels an agent whose time is up.
    while not running.done() and not (folder / "app/time-is-up").exists():
        await asyncio.sleep(0.02)
    running.cancel()
    (error,) = await asyncio.gather(running, return_exceptions=True)
    trajectory = Trajectory.model_validate_json((folder / "agent/trajectory.json").read_text())
    facts = {"context": context, "agent": agent.to_agent_info(), "trajectory": trajectory}
    print(json.dumps({name: each.model_dump(mode="json") for name, each in facts.items()} | {"error": repr(error)}))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), *sys.argv[2:]))
