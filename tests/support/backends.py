"""A backend whose attempts a test decides one by one."""

from dataclasses import replace

from tackroom.core.errors import ModelError
from tackroom.testing import ScriptedModel


class Faulty(ScriptedModel):
    """It raises each of `faults` in turn, and then plays its replies. `changes` are made to each of those."""

    def __init__(self, replies, faults=(), *, name="scripted:faulty", cache_minimum=None, **changes):
        super().__init__(replies, name=name)
        self.info = replace(self.info, cache_minimum=cache_minimum)
        self.attempts = 0
        self._faults = iter(faults)
        self._changes = changes

    async def ask(self, request, on_text):
        self.attempts += 1
        if isinstance(fault := next(self._faults, None), ModelError):
            raise fault
        return replace(await super().ask(request, on_text), **self._changes)
