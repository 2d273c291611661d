"""The agent class that Harbor loads. It needs Harbor, and so Python 3.12."""

import tempfile
from contextlib import closing
from pathlib import Path

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

from tackroom.core import VERSION
from tackroom.core.config.agent import Limits
from tackroom.core.errors import TackroomError, UsageError
from tackroom.evals.harbor.container import HarborContainer
from tackroom.evals.harbor.session import model_of, spec_in
from tackroom.journal.storage.store import Store
from tackroom.record.record import from_store
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.queries import get_result
from tackroom.sessions.records.lookup import exported
from tackroom.sessions.service import StartRequest

_EXPORTS = {"trajectory.json": "atif", "record.jsonl": "jsonl"}


class Options(AgentOptions):  # type: ignore[misc]
    """The options that Harbor passes to the agent."""

    budget: float | None = Field(default=None, ge=0, description="The most that one task may cost, in USD.")
    max_steps: int = Field(default=Limits().steps, ge=1, description="Model replies for one task.")


class Tackroom(BaseAgent):  # type: ignore[misc]
    """tackroom's built-in harness as a Harbor agent.

    The loop runs in Harbor's process, so the container needs no Python and never holds the model's key.
    """

    capabilities = AgentCapabilities(atif=True)
    options_model = Options

    @staticmethod
    def name() -> str:
        return "tackroom"

    def version(self) -> str:
        return VERSION

    async def setup(self, environment: BaseEnvironment) -> None:
        if not self.model_name:
            raise UsageError("There is no model. Name one, as in: --model anthropic/NAME")
        if self.mcp_servers or self.skills_dir:
            self.logger.warning("This task has MCP servers or skills, which tackroom's adapter does not pass on.")

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        async def execute(command: str) -> str:
            done = await environment.exec(command)
            return f"{done.stdout or ''}{done.stderr or ''}"

        # Harbor keeps the task's own time limit.
        limits = Limits(self.options.budget, self.options.max_steps, "7d")
        spec = spec_in(await HarborContainer.open(execute), model_of(self.model_name), limits)
        with tempfile.TemporaryDirectory() as home, closing(Store(Path(home), in_memory=True)) as store:
            try:
                service = LocalSessionService(store).for_agent(spec)
                result = await service.create(StartRequest(user_message(instruction)), RunCallbacks())
            finally:
                for session in await store.index.newest(project=None, before=None, limit=1):
                    await self._account_for(store, session, context)
        # A provider's failure is an error of the trial, for Harbor to try again, and no score of zero.
        if result.status == "failed" and result.reason != "refusal":
            raise TackroomError(result.error)

    async def _account_for(self, store: Store, session: str, context: AgentContext) -> None:
        result = await get_result(store, session)
        record = await from_store(store, session)
        usage = result.usage
        context.n_input_tokens = usage.input_tokens
        context.n_cache_tokens = usage.cached_tokens
        context.n_output_tokens = usage.output_tokens
        context.cost_usd = usage.cost_usd
        context.metadata = {"status": result.status, "reason": result.reason, "steps": result.steps}
        self.logs_dir.mkdir(parents=True, exist_ok=True)
        for name, form in _EXPORTS.items():
            # The container can write in this directory, so what is there already may be a link to anywhere.
            (self.logs_dir / name).unlink(missing_ok=True)
            with (self.logs_dir / name).open("xb") as file:
                file.writelines(await exported(store, record, form))
