"""Sessions that wait for a worker, in the lists of the command line and of a server."""

from tackroom.testing import say
from tests.fleet.test_handover import hand_over, manifest
from tests.support.command import script, start, tackroom
from tests.support.engines import sql
from tests.support.repos import make_repository


def test_queued_sessions_are_listed_found_paged_shown_and_cancelled_and_keep_their_place(fleet, tmp_path):
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest(pool="nobody")})
    model = script(project, say("Done."))

    def listed(*flags):
        return [each["session"] for each in tackroom(project, "sessions", "--repo", ".", "--json", *flags).json]

    apple, pear, plum = (hand_over(project, task, *model) for task in ("Peel an apple", "Peel a pear", "Eat a plum"))
    assert listed() == listed("--status", "active", "--agent", "coder", "--since", "2020-01-01") == [plum, pear, apple]
    assert listed("--search", "peel", "--before", plum, "--limit", "1") == [pear]
    assert listed("--status", "finished") == listed("--agent", "other") == []
    shown = tackroom(project, "show", "last", "--json", code=0).json
    assert (shown["session"], shown["status"], shown["task"]) == (plum, "ready", "Eat a plum")

    with start(project, "resume", pear) as following:
        assert "waits for a worker of the pool nobody" in following.stdout.readline()
        sql(fleet.url, f"UPDATE jobs SET pool = 'default' WHERE session = '{pear}'")
        fleet.temporal.ask("workflow", "terminate", "--workflow-id", f"tackroom/{pear}")
        sql(fleet.url, f"UPDATE jobs SET error = NULL WHERE session = '{pear}'")
        assert ("finished" in following.stdout.read(), following.wait()) == (True, 0)
    assert listed("--status", "finished") == [pear]
    assert (listed(), listed("--before", pear)) == ([plum, pear, apple], [apple])

    for session in (apple, plum):
        assert "dropped" in tackroom(project, "cancel", session, code=0).out
    assert listed() == [pear]
