from pathlib import Path

import pytest

from tackroom import ModelSettings, UsageError
from tackroom.config.trust import grants_of
from tackroom.core.model import Header
from tackroom.manifest.load import parse_manifest

AGENT = "version: 1\nagents:\n  coder:\n    model: openai:a\n    settings:\n      top_p: 1\n      {}\n"
PROVIDER = "version: 1\nproviders:\n  lab:\n    base_url: https://lab.example.com\n    headers:\n      {}\n"


def load(text):
    return parse_manifest(text.encode(), Path("/project/tackroom.yaml"), "tackroom.yaml")


@pytest.mark.parametrize(
    ("line", "stated"),
    [
        ("effort: High", {"effort": "high"}),
        ("effort: none", {"effort": "none"}),
        ("effort:", {}),
        ("thinking: off", {"thinking": False}),
        ("thinking: On", {"thinking": True}),
        ("thinking: true", {"thinking": True}),
        ("thinking: 8_000", {"thinking": 8000}),
        ("temperature: 0", {"temperature": 0}),
        ("extra_body: {logit_bias: {7: -1.50}}", {"extra_body": {"logit_bias": {"7": -1.5}}}),
    ],
)
def test_settings_are_read_as_people_type_them(line, stated):
    assert load(AGENT.format(line)).config("coder").settings == ModelSettings(top_p=1, **stated)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("effort: hihg", "Did you mean 'high'"),
        ("effort: 3", "no effort called 3"),
        ("effort: [low]", "no effort called"),
        ("temperature: 3", "from 0 to 2"),
        ("temperature: true", "give a number"),
        ("thinking: 1", "1,024 tokens or more"),
        ("thinking: lots", "cannot be 'lots'"),
        ("extra_body: {day: 2027-01-01}", "Put dates in quotes"),
        ("extra_body: [a]", "must hold"),
        ("temprature: 1", "Did you mean 'temperature'"),
    ],
)
def test_a_wrong_setting_names_its_line(line, said):
    with pytest.raises(UsageError, match=rf"^tackroom.yaml:7: .*{said}"):
        load(AGENT.format(line))


def test_extra_body_needs_a_model_to_say_whose_words_it_is_in():
    with pytest.raises(UsageError, match=r"tackroom.yaml:7: .*Give the agent a `model`"):
        load(AGENT.format("extra_body: {store: true}").replace("model: openai:a", "pool: default"))


def test_a_header_is_text_or_a_variable_and_each_needs_trust():
    manifest = load(PROVIDER.format("{X-Team: search, X-Tier: 2, Helicone-Auth: {env: HELICONE_KEY}}"))
    headers = (Header("X-Team", "search"), Header("X-Tier", "2"), Header("Helicone-Auth", env="HELICONE_KEY"))
    assert manifest.providers["lab"].headers == headers
    assert grants_of(manifest, Path("/project"))[1:] == [
        'provider lab: send the header X-Team: "search" to https://lab.example.com',
        'provider lab: send the header X-Tier: "2" to https://lab.example.com',
        "provider lab: send the value of $HELICONE_KEY in the header Helicone-Auth to https://lab.example.com",
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("X Team: a", "only letters"),
        ('X-Team: "a\\r\\nHost: b"', "one line of ASCII"),
        ("X-Team:", "give its value"),
        ("X-Team: ${TEAM}", "not filled in"),
        ("X-Team: {env: sk-123}", "never the secret itself"),
        ("X-Team: {evn: TEAM}", "Did you mean 'env'"),
        ("Authorization: Bearer abc", "stored with every session"),
        ("Helicone-Auth: abc", "stored with every session"),
        ("Ocp-Apim-Subscription-Key: abc", "stored with every session"),
        ("X-Pass: Bearer abc", "stored with every session"),
        ("Host: elsewhere", "belongs to the connection"),
        ("{X-Team: a, x-team: b}", "twice"),
    ],
)
def test_a_header_that_cannot_be_sent_or_must_not_be_stored_is_refused(line, said):
    with pytest.raises(UsageError, match=rf"^tackroom.yaml:[56]: .*{said}"):
        load(PROVIDER.format(line))


def test_extra_body_needs_trust_also_where_a_judge_borrows_it():
    judged = "  writer:\n    contract:\n      rubric: {criteria: Good, agent: coder}\n"
    assert grants_of(load(AGENT.format("extra_body: {store: true}") + judged), Path("/project")) == [
        f'agent {name}: add to its requests to openai the field "store": true' for name in ("coder", "writer")
    ]
