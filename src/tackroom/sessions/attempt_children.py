"""The child sessions of a root that makes several attempts. Unlike subagents, they have all of the agent's rights."""

from dataclasses import replace

from tackroom.core.attempts import attempt_session
from tackroom.core.children import Lineage
from tackroom.core.config import attempt_config
from tackroom.core.tool import Handoff
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.sessions.assembly import Recipe
from tackroom.sessions.children import Subagents


class AttemptChildren(Subagents):
    def _lineage(self, child: str, call: str) -> Lineage:
        return replace(super()._lineage(child, call), attempt=self._number_of(child))

    def _recipe_for(self, child: str, agent: str) -> Recipe:
        """Made afresh each time, so that what a person has changed of the root since holds for the attempt too."""
        root = self.run.state
        config = attempt_config(root.config, root.config.attempts[self._number_of(child) - 1])
        # The root tells the webhooks, and hears of a right that is taken away, for the whole tree.
        config = replace(config, limits=root.limits, notify=())
        models = {**self._shared_models(), **self.recipe.models}
        return replace(self.recipe, config=config, models=models, project=None, objection=None, effort=root.effort)

    def _first_words(self, handoff: Handoff, recipe: Recipe) -> UserSaid:
        return self.run.state.said[0]

    async def _can_go_on(self, child: str, call: str) -> bool:
        root = self.run.state
        state = (await Journal.open(self._store, child)).state
        if state.status == "cancelled":
            # The root asks again for one that it knows was cancelled. Any other cancel is a person's, and stands.
            report = root.children.get(child)
            return report is not None and report.status == "cancelled"
        return state.status != "finished" or state.config.contract != root.config.contract

    def _number_of(self, child: str) -> int:
        root = self.run.state
        sessions = [attempt_session(root.id, number) for number in range(1, len(root.config.attempts) + 1)]
        return sessions.index(child) + 1
