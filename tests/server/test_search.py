import json
from datetime import UTC, datetime

from tackroom.testing import call, say, shell
from tests.support.command import warm


def test_a_search_finds_only_what_the_caller_may_view_and_has_every_filter(server, tmp_path):
    writes = call("write", path="a", content="1"), say("The quokka is fed.")
    checked = server.project(*writes, agent={"contract": {"checks": ["test -e a"]}})
    unready = server.project(say("Never."), agent={"runtime": {"setup": "false"}})
    hidden = server.project(say("Done."))
    ana = server.person(("operator", checked.name), ("operator", unready.name), name="ana.quokka@example.com")
    accepted = ana.run(checked, "Feed it")["session"]
    never_began = server.admin.run(unready, "Count the quokkas")["session"]
    secret = server.admin.run(hidden, "A quokka")["session"]

    def found(client=ana, **query):
        return [each["session"] for each in client.get("/sessions", q="quokka", **query)["items"]]

    assert found(server.admin) == [secret, never_began, accepted]
    assert found() == found(until=datetime.now(UTC).date()) == [never_began, accepted]
    assert found(status="failed") == found(only="stopped") == found(limit=1) == [never_began]
    assert found(verdict="accepted") == found(person="Ana") == found(before=never_began) == [accepted]
    assert found(project=hidden.name) == found(agent="other") == found(until="2020-01-01") == found(person="%") == []
    assert "Swap them" in ana.get("/sessions", 400, since="2026-02-01", until="2026-01-01")
    flags = "--search", "quokka", "--person", "ana", "--since", "2020-01-01", "--server", server.url, "--json"
    listed = warm(tmp_path, "sessions", *flags, env={"TACKROOM_TOKEN": ana.token})
    assert [each["session"] for each in json.loads(listed.out)] == [accepted]


def test_what_a_removed_project_left_waits_for_nobody(server):
    project = server.project(call("write", path="a", content="1"), say("Done."), shell("true"))
    changed = server.admin.run(project)["session"]
    asking = server.admin.run(project, ask=["write"])["session"]

    def waiting():
        lists = server.admin.get("/sessions", only="review", limit=500), server.admin.get("/pending", limit=500)
        return {each["session"] for found in lists for each in found["items"]} & {changed, asking}

    assert waiting() == {changed, asking}
    server.admin.delete(f"/projects/{project.name}")
    assert waiting() == set()
