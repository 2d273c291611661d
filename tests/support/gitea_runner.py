"""A scripted runner for Gitea Actions. It speaks the real protocol to the real server, but runs no step."""

import httpx2

from tests.support.command import eventually

_WORKFLOW = "name: CI\non: pull_request\njobs:\n{jobs}"
_JOB = "  {name}:\n    runs-on: scripted\n    steps:\n      - run: make {name}\n"
_TIME = "2026-01-01T00:00:00Z"


def workflow(*jobs):
    """The file of a workflow that has these jobs for each pull request, as `Repository.commit` takes it."""
    return {".gitea/workflows/ci.yml": _WORKFLOW.format(jobs="".join(_JOB.format(name=name) for name in jobs))}


class ScriptedRunner:
    def __init__(self, repository):
        self._url = f"{repository.gitea.url}/api/actions/runner.v1.RunnerService"
        self._headers = {}
        token = repository.api("POST", "/actions/runners/registration-token")["token"]
        runner = self._call("Register", name="scripted", token=token, labels=["scripted"])["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def _call(self, method, **message):
        response = httpx2.post(f"{self._url}/{method}", json=message, headers=self._headers, trust_env=False)
        assert response.is_success, response.text
        return response.json()

    def finish_next_job(self, result, log=""):
        """Wait for a job, and end it with this log. `result` is success, failure or cancelled."""
        task = eventually(lambda: self._call("FetchTask").get("task"), "a job")["id"]
        rows = [{"time": _TIME, "content": line} for line in log.splitlines() or [""]]
        self._call("UpdateLog", taskId=task, index=0, rows=rows, noMore=True)
        self._call("UpdateTask", state={"id": task, "result": f"RESULT_{result.upper()}", "stoppedAt": _TIME})
