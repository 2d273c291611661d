"""The kinds of value that requests hold."""

from typing import Annotated, Any

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from tackroom.config.overrides import Overrides
from tackroom.manifest.values import Duration
from tackroom.server.problems import ErrorBody

ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "It was not done. This says why."}
}
MOST_IN_A_PAGE = 500

Word = Annotated[str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00-\x1f\x7f]+$")]
Remark = Annotated[str, Field(max_length=100_000)]
Words = Annotated[tuple[Annotated[str, Field(max_length=10_000, pattern=r"^[^\x00]+$")], ...], Field(max_length=200)]
Limit = Annotated[int, Query(ge=1, le=MOST_IN_A_PAGE)]
Before = Annotated[str | None, Query(description="The `next` of the page before.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class WithLimits(Body):
    budget: float | None = Field(default=None, ge=0, le=10**6, description="USD, for the whole session.")
    steps: int | None = Field(default=None, ge=1, le=10**9)
    time: Duration | None = Field(default=None, description="Such as 30m.")

    @property
    def overrides(self) -> Overrides:
        return Overrides(budget=self.budget, steps=self.steps, time=self.time)
