"""An upgrade leaves workflows under way. Each file in `histories/` was recorded by `scripts/fleet-upgrade --record`."""

import json
import lzma
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from tackroom.fleet import workflows

RELEASES = sorted(Path(__file__).with_name("histories").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES, ids=lambda file: file.name.removesuffix(".json.xz"))
async def test_the_histories_of_a_release_replay(release):
    recorded = json.loads(lzma.decompress(release.read_bytes()))
    kinds = {event["eventType"].removeprefix("EVENT_TYPE_") for history in recorded for event in history["events"]}
    assert kinds >= {"TIMER_CANCELED", "ACTIVITY_TASK_COMPLETED", "WORKFLOW_EXECUTION_COMPLETED"}

    async def histories():
        for place, history in enumerate(recorded):
            # Until a worker has run a workflow, there is nothing to replay.
            if any(event["eventType"] == "EVENT_TYPE_WORKFLOW_TASK_COMPLETED" for event in history["events"]):
                yield WorkflowHistory.from_json(f"tackroom/{place}", history)

    replayer = Replayer(workflows=[workflows.Session], workflow_runner=UnsandboxedWorkflowRunner())
    replayed = await replayer.replay_workflows(histories(), raise_on_replay_failure=False)
    assert replayed.replay_failures == {}
