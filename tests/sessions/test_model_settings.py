from dataclasses import replace

import pytest

from tackroom import Agent, Model, ModelSettings, ReasoningDelta, TextDelta, UsageError
from tackroom.api.threads import blocking
from tackroom.core.model import Prompt
from tackroom.journal import codec
from tackroom.journal import events as e
from tackroom.journal.storage.store import Store
from tackroom.record.requests import request_at
from tackroom.sessions.interactive.session import InteractiveSession
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.records import forking
from tackroom.sessions.records.lookup import find_record
from tackroom.testing import ScriptedModel, StrictServer, call, reply, say
from tests.support.backends import Faulty
from tests.support.repos import make_repository
from tests.support.sessions import events, scripted

EXTRA = {"service_tier": "flex"}
NAMED = {"type": "object", "properties": {"name": {"type": "string"}}}


@pytest.fixture
def models(monkeypatch):
    """Stands in for the providers. Each model says "Done.", and one called `plain` takes no effort."""

    class Models(dict):
        def __missing__(self, name):
            return self.setdefault(name, ScriptedModel([say("Done.")] * 9, name=name))

    found = Models()
    found.opened = {}

    def open_model(model, *_, **__):
        if model.name.endswith("plain") and model.settings.effort:
            raise UsageError(f"{model.name} takes no effort.")
        found.opened[model.name] = model.settings
        return found[model.name]

    monkeypatch.setattr("tackroom.sessions.assembly.models.open_model", open_model)
    monkeypatch.setattr("tackroom.sessions.interactive.session.open_model", open_model)
    return found


def efforts(model):
    return [request.settings.effort for request in model.requests]


def test_a_models_own_settings_overlay_the_agents_and_a_persons_choice_overlays_both(models):
    own = Model("openai:a", settings={"effort": "low", "extra_body": {"seed": 1}})
    settings = {"effort": "high", "temperature": 1, "extra_body": EXTRA}
    agent = Agent(own, fallback=["openai:b", "anthropic:c"], settings=settings)
    session = agent.run("Go").session
    assert models.opened == {
        "openai:a": ModelSettings("low", 1, extra_body=EXTRA | {"seed": 1}),
        "openai:b": ModelSettings("high", 1, extra_body=EXTRA),
        "anthropic:c": ModelSettings("high", 1),
    }
    assert models["openai:a"].requests[0].settings == models.opened["openai:a"]
    assert agent.resume(session, "More", effort="max").effort == "max"
    assert {each.effort for each in models.opened.values()} == {"max"}


def test_extra_body_never_follows_the_session_to_another_provider(models):
    agent = Agent("openai:a", settings={"extra_body": EXTRA})
    agent.resume(agent.run("Go").session, "More", model="anthropic:c")
    agent.run("Go", attempts=2, models=["deepseek:d", "openai:b"])
    sent = {name: model.requests[-1].settings.extra_body for name, model in models.items()}
    assert sent == {"openai:a": EXTRA, "anthropic:c": {}, "deepseek:d": {}, "openai:b": EXTRA}


def test_a_chosen_effort_stands_through_resumes_and_forks_until_the_agents_own_changes(home):
    model = ScriptedModel([say("Done.")] * 9)
    agent = Agent(model, settings=ModelSettings(effort="low"))
    session = agent.run("Go").session
    agent.resume(session, "More", effort="high")
    Agent(model, settings={"effort": "low", "top_p": 0.5}).resume(session, "More")
    agent.resume(blocking(forking.fork(Store(home), session, 1)).state.id, "More")
    changed = Agent(model, settings={"effort": "medium"})
    changed.resume(session, "More")
    changed.resume(session, "More", effort="default")
    changed.resume(session, "More")
    assert efforts(model) == ["low", "high", "high", "high", "medium", None, None]


@pytest.mark.parametrize("where", ["fallback", "subagent", "attempt"])
def test_a_setting_that_any_model_does_not_take_is_refused_before_any_request(models, where):
    high = {"effort": "high"}
    parts = {
        "fallback": {"fallback": ["openai:plain"]},
        "subagent": {"subagents": [Agent("openai:plain", name="helper", settings=high)]},
    }
    options = {"attempts": 2, "models": ["openai:a", "openai:plain"]} if where == "attempt" else {}
    with pytest.raises(UsageError, match="openai:plain takes no effort"):
        Agent("openai:a", settings=high, **parts.get(where, {})).run("Go", **options)
    assert models["openai:a"].requests == []


def test_a_subagent_has_its_parents_settings_only_together_with_its_model(models, tmp_path):
    manifest = """\
version: 1
agents:
  lead:
    model: openai:a
    settings: {effort: low, temperature: 0.5, extra_body: {service_tier: flex}}
    harness: {subagents: [heir, firm, other]}
  heir: {settings: {top_p: 0.9}}
  firm: {settings: {effort: minimal}}
  other: {model: "openai:b"}
"""
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest})
    calls = [call("delegate", agent=name, task=name) for name in ("heir", "firm", "other")]
    model = models["openai:a"] = ScriptedModel([say("Done."), reply(*calls), say("Done.")], name="openai:a")
    agent = Agent.from_manifest("lead", repo=project, trust=True)
    assert agent.resume(agent.run("Go").session, "More", effort="high").status == "finished"
    by_task = {each.messages[0].text: each.settings for each in model.requests + models["openai:b"].requests}
    assert by_task == {
        "Go": ModelSettings("high", 0.5, extra_body=EXTRA),
        "heir": ModelSettings("high", 0.5, 0.9, extra_body=EXTRA),
        "firm": ModelSettings("minimal", 0.5, extra_body=EXTRA),
        "other": ModelSettings(),
    }


async def test_a_chat_refuses_at_once_an_effort_or_a_model_that_does_not_go_with_the_other(models, home):
    chat = InteractiveSession.new(LocalSessionService(Store(home)), Agent("openai:a")._binding.spec, dirty=False)
    await chat.choose_effort("high")
    with pytest.raises(UsageError, match="takes no effort"):
        await chat.choose_model("openai:plain")
    await chat.choose_effort("default")
    await chat.choose_model("openai:plain")
    with pytest.raises(UsageError, match="takes no effort"):
        await chat.choose_effort("low")
    assert (chat.model, chat.effort) == ("openai:plain", None)


def test_a_guest_takes_no_settings_from_its_agent_or_its_model():
    with pytest.raises(UsageError, match="writes its own requests, so it cannot be given effort"):
        Agent("openai:a", guest="codex", settings={"effort": "high"})
    with pytest.raises(UsageError, match="cannot be given temperature"):
        Agent(Model("openai:a", settings={"temperature": 0}), guest="codex").run("Go")


def test_the_record_rebuilds_each_request_with_its_settings_and_schema(home, tmp_path):
    settings = {"effort": "low", "temperature": 1, "extra_body": {"logit_bias": {7: -100}}}
    agent, model = scripted(*[say('{"name": "Ada"}')] * 3, output=NAMED, settings=settings)
    session = agent.run("Go").session
    agent.resume(session, "Again")
    agent.resume(session, "Again", effort="high")
    record = blocking(find_record(Store(home), session, tmp_path))
    assert repr([request_at(record, step).request for step in (1, 2, 3)]) == repr(model.requests)
    assert model.requests[0].output == NAMED
    assert [each.settings is None for each in events(home, session, e.RequestStarted)] == [False, True, False]


def test_a_summary_has_the_settings_and_no_schema():
    def page(n: int) -> str:
        return "word " * 50

    replies = [*(reply(call("page", n=n), text="word " * 400) for n in range(12)), say("{}")]
    model = ScriptedModel(replies, context_window=4000, max_output=500)
    Agent(model, tools=[page], output=NAMED, settings={"effort": "low"}).run("Go")
    seen = {(each.purpose, each.settings.effort, each.output is not None) for each in model.requests}
    assert seen == {("reply", "low", True), ("summary", "low", False)}


def test_a_record_without_content_tells_the_effort_and_nothing_of_extra_body():
    settings = ModelSettings("high", extra_body={"private_key": {"private_inner": "private value"}})
    config = Agent("openai:a", settings=settings)._binding.spec.config
    for event, settings_in in (
        (e.Started(config, Prompt(""), "", effort="max"), lambda started: started.config.settings),
        (e.RequestStarted("openai:a", 1, 0, settings=settings), lambda started: started.settings),
        (e.Resumed(config, effort="default"), lambda resumed: resumed.config.settings),
    ):
        row = codec.encode(event, 1, 0, "session", salted=True)
        assert "private" not in row.body and codec.decode(row, "session", "session").event == event
        bare = codec.decode(replace(row, blobs={}), "session", "session", may_lack_content=True)
        assert settings_in(bare.event) == ModelSettings("high")


def test_reasoning_streams_apart_from_the_text():
    with StrictServer([reply(say("Four."), reasoning="Two and two.")]) as server:
        seen = list(Agent(server.model("chat")).stream("Go"))
    joined = ["".join(each.text for each in seen if isinstance(each, kind)) for kind in (ReasoningDelta, TextDelta)]
    assert joined == ["Two and two.", "Four."]


def test_a_refusal_has_the_providers_explanation():
    model = Faulty([reply(text="No.", stop="refusal")], stop_detail="It is about malware.")
    assert Agent(model).run("Go").error == "The model refused. No. The provider says: It is about malware."
