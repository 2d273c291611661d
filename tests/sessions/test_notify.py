import json
import os
import threading

import pytest

from tackroom import Agent, Limits, tool
from tackroom.core.errors import UsageError
from tackroom.journal.events import Notified
from tackroom.testing import call, reply, say, write_script
from tests.support.repos import make_repository
from tests.support.servers import serving
from tests.support.sessions import events, scripted

HOSTILE = "<!channel> <https://example.com|click> *bold* ``` \x1b[2J\r\nTitle: mine\ntackroom approve other"


@tool(ask=True)
def refund(order: str) -> str:
    """Refund an order."""
    return "refunded"


def waiting_agent(notify, order="7", calls=1, **settings):
    asks = reply(*[call("refund", order=order)] * calls)
    return scripted(asks, say("Refunded."), tools=[refund], notify=notify, **settings)[0]


def test_a_webhook_hears_of_a_wait_with_the_command_to_answer_and_then_of_the_end(home):
    with serving() as hook, serving() as for_ends:
        agent = waiting_agent([hook.url + "/all", {"url": for_ends.url, "when": "ends"}])
        waiting = agent.run("Ticket 7")
        agent.approve(item := waiting.pending[0].id)
        ended = agent.resume(waiting.session)
        agent.resume(waiting.session)
    first, second = (json.loads(seen.body) for seen in hook.seen)
    assert (first["version"], first["event"], first["result"]) == (1, "waits", waiting.to_json())
    assert f"tackroom approve {item} --resume" in first["commands"]
    assert (second["event"], second["result"]) == ("ends", ended.to_json())
    assert [seen.body for seen in for_ends.seen] == [hook.seen[1].body]
    assert events(home, ended.session, Notified) == [*[Notified(hook.place)] * 2, Notified(for_ends.place)]


def test_a_pause_counts_as_a_wait_and_says_how_to_go_on():
    with serving() as hook:
        agent, _ = scripted(call("nothing"), notify={"url": hook.url, "when": ["waits"]}, limits=Limits(steps=1))
        session = agent.run("Go").session
    assert f"tackroom resume {session} --max-steps N" in json.loads(hook.seen[0].body)["commands"]


def test_slack_gets_others_words_only_as_plain_text_within_its_limit():
    with serving() as hook:
        result = waiting_agent({"url": hook.url, "format": "slack"}, HOSTILE * 99, calls=9).run(HOSTILE * 99)
    body = json.loads(hook.seen[0].body)
    title, story, commands = (block["text"] for block in body["blocks"])
    assert story["type"] == "plain_text" and "<!channel>" in story["text"] and len(story["text"]) < 3000
    assert "[cut short]" in story["text"] and "6 more wait" in story["text"]
    assert "<" not in body["text"] + title["text"] + commands["text"]
    assert f"tackroom deny {result.pending[0].id} --resume" in commands["text"]


def test_ntfy_gets_others_words_in_no_header_and_on_no_line_of_their_own():
    os.environ["NTFY_TOKEN"] = "tk_dummy"
    with serving() as hook:
        settings = {"url": hook.url + "/topic", "format": "ntfy", "token_env": "NTFY_TOKEN"}
        result = waiting_agent(settings, "語" * 5000, calls=9).run(HOSTILE)
    (seen,) = hook.seen
    assert seen.headers["title"] == f"tackroom session {result.session}: waiting, approval"
    assert seen.headers["authorization"] == "Bearer tk_dummy" and len(seen.body) < 4096 and b"\x1b" not in seen.body
    lines = seen.body.decode().split("\n")
    assert "tackroom approve other" not in lines and f"tackroom approve {result.pending[0].id} --resume" in lines


@pytest.mark.parametrize("failure", [(503, {}, b""), (429, {}, b""), None])
@pytest.mark.slow
def test_a_passing_failure_is_outlasted_and_the_repeat_has_the_same_id(home, failure):
    answers = iter([failure, (200, {}, b"")])
    with serving(lambda *_: next(answers)) as hook:
        result = scripted(say("Hi."), notify=hook.url)[0].run("Go")
    first, second = hook.seen
    assert (first.body, first.headers["webhook-id"]) == (second.body, second.headers["webhook-id"])
    assert events(home, result.session, Notified) == [Notified(hook.place)]


def test_a_session_can_go_on_while_its_notification_is_still_being_sent():
    def approve_at_once(seen, _):
        waiting = json.loads(seen.body)["result"]
        agent.approve(waiting["pending"][0]["id"])
        resumed.append(agent.resume(waiting["session"]).answer)
        return 200, {}, b""

    resumed = []
    with serving(approve_at_once) as hook:
        agent = waiting_agent({"url": hook.url, "when": "waits"})
        agent.run("Ticket 7")
    assert resumed == ["Refunded."]


@pytest.mark.slow
def test_dead_hooks_change_nothing_and_a_secret_address_is_in_no_file(home):
    released = threading.Event()
    with serving() as closed:
        pass
    with (
        serving() as good,
        serving(lambda seen, _: (404, {}, seen.path.encode())) as refusing,
        serving(lambda *_: (307, {"location": good.url + "/moved"}, b"")) as moved,
        serving(lambda *_: released.wait(60) and None) as silent,
        serving(tls="localhost") as untrusted,
    ):
        hooks = {"GOOD": good, "A": refusing, "B": moved, "C": silent, "D": closed, "E": untrusted}
        os.environ.update({name: f"{hook.url}/s3cr3t" for name, hook in hooks.items()}, F="s3cr3t")
        result = scripted(say("Hi."), notify=[{"url_env": name} for name in (*hooks, "F", "UNSET")])[0].run("Go")
        released.set()
    assert (result.status, result.answer, result.error) == ("finished", "Hi.", None)
    first, *others = events(home, result.session, Notified)
    assert first == Notified("$GOOD") and [seen.path for seen in good.seen] == ["/s3cr3t"]
    causes = [
        "HTTP 404",
        "HTTP 307",
        "did not answer",
        "cannot be reached",
        "not trusted",
        "no HTTP address",
        "not set",
    ]
    assert all(cause in event.error for cause, event in zip(causes, others, strict=True)), others
    assert [len(hook.seen) for hook in (refusing, moved, silent)] == [1, 1, 3]
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert b"$GOOD" in stored and b"s3cr3t" not in stored


@pytest.mark.parametrize(
    ("given", "why"),
    [
        ("hooks.example.com/x", "give an address"),
        ("https://me:s3cr3t@hooks.example.com/x", "named by url_env"),
        ("https://hooks.slack.com/services/s3cr3t", "named by url_env"),
        ({"url_env": "https://hooks.example.com/s3cr3t"}, "never its value"),
        ({"format": "slack"}, "either url or url_env"),
        ({"url_env": "HOOK", "when": "always"}, "'waits' or 'ends'"),
    ],
)
def test_a_wrong_setting_is_refused_without_repeating_a_secret(given, why):
    with pytest.raises(UsageError, match=why) as raised:
        scripted(notify=given)
    assert "s3cr3t" not in str(raised.value)


def test_a_manifests_webhook_hears_nothing_until_it_is_trusted(tmp_path):
    model = write_script(tmp_path / "script.json", [say("Hi.")])
    manifest = "version: 1\nagents:\n  coder:\n    harness:\n      notify: {url_env: HOOK, format: ntfy}\n"
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest})
    with serving() as hook:
        os.environ["HOOK"] = hook.url
        with pytest.raises(UsageError, match=r"to the address in \$HOOK"):
            Agent.from_manifest(repo=project, model=model)
        Agent.from_manifest(repo=project, model=model, trust=True).run("Go")
    assert [b"Answer: Hi." in seen.body for seen in hook.seen] == [True]
