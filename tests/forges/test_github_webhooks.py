"""Deliveries from GitHub. Each payload is built from its published schema, and checked against it."""

import pytest
from hypothesis import given, settings

from tackroom.forges.github.webhooks import activity_in
from tackroom.forges.types import Activity
from tests.forges.github_stand_in import published, require_schemas
from tests.forges.stand_in import COMMIT, Mismatch, payloads

ON_PULL_REQUEST = ({"pull_request": {"number": 7}}, Activity(pull_requests=(7,)))
CASES = [
    ("issues", {"issue": {"number": 7}}, Activity(issues=(7,))),
    ("issue_comment", {"issue": {"number": 7}}, Activity(issues=(7,))),
    ("issue_comment", {"issue": {"number": 7, "pull_request": {}}}, Activity(pull_requests=(7,))),
    *((f"pull_request{end}", *ON_PULL_REQUEST) for end in ("", "_review", "_review_comment", "_review_thread")),
    ("status", {"sha": COMMIT}, Activity(commits=(COMMIT,))),
    *(
        (event, {event: {"head_sha": COMMIT}}, Activity(commits=(COMMIT,)))
        for event in ("check_run", "check_suite", "workflow_run", "workflow_job")
    ),
    ("push", {"ref": "refs/heads/fix/cart"}, Activity(branches=("fix/cart",))),
    ("push", {"ref": "refs/tags/v1"}, Activity()),
]


def delivery(name, fields):
    """A whole payload that has these fields. `name` is an event and an action, as in `issues/labeled`."""
    description = published("webhooks")
    schema = description.document["webhooks"][name]
    payload = description.completed(schema, fields)
    description.check(schema, payload, name)
    return payload


@pytest.mark.parametrize(("event", "fields", "activity"), CASES)
def test_every_action_of_an_event_says_where_to_look(event, fields, activity):
    require_schemas()
    names = [name for name in published("webhooks").document["webhooks"] if name.startswith(f"{event}/")]
    assert {activity_in(event, delivery(name, fields)) for name in names} == {activity}


@pytest.mark.parametrize("fields", [{"issue": {"number": "7"}}, {"issue": {"iid": 7}}])
def test_a_payload_that_the_schema_forbids_is_noticed(fields):
    require_schemas()
    with pytest.raises(Mismatch):
        delivery("issues/labeled", fields)


@pytest.mark.parametrize(
    ("event", "payload"),
    [
        ("ping", {"issue": {"number": 7}}),
        *(("issues", {"issue": {"number": number}}) for number in (True, "7", 0, 7.0, 10**30, [7])),
        ("status", {"sha": "--upload-pack=x"}),
        ("push", {"ref": "refs/heads/a\nb"}),
    ],
)
def test_an_unknown_event_or_a_malformed_field_says_nothing(event, payload):
    assert activity_in(event, payload) == Activity()


@settings(max_examples=60, deadline=None, database=None)
@given(payloads("issue", "pull_request", "number", "sha", "check_run", "head_sha", "ref"))
def test_a_payload_of_any_shape_is_taken(payload):
    assert all(isinstance(activity_in(event, payload), Activity) for event, *_ in CASES)
