"""Deliveries from GitLab, of which we found no published schema.

The payloads are written after the examples in its doc/user/project/integrations/webhook_events.md, cut to the fields
that are read and to those that could be mistaken for them.
"""

import pytest
from hypothesis import given, settings

from tackroom.forges.gitlab.webhooks import activity_in
from tackroom.forges.types import Activity
from tests.forges.stand_in import COMMIT, payloads

THING = {"id": 301, "iid": 23}
NOTE = {"object_attributes": {"id": 1243}}
PIPELINE = {"object_attributes": {"id": 31, "iid": 3, "ref": "fix", "sha": COMMIT, "before_sha": "0" * 40}}
JOB = {"ref": "fix", "sha": COMMIT, "commit": {"id": 2366, "sha": COMMIT}}
CASES = [
    ("Issue Hook", {"object_attributes": THING}, Activity(issues=(23,))),
    ("Confidential Issue Hook", {"object_attributes": THING}, Activity(issues=(23,))),
    ("Merge Request Hook", {"object_attributes": THING}, Activity(pull_requests=(23,))),
    ("Note Hook", NOTE | {"issue": THING}, Activity(issues=(23,))),
    ("Confidential Note Hook", NOTE | {"issue": THING}, Activity(issues=(23,))),
    ("Note Hook", NOTE | {"merge_request": THING}, Activity(pull_requests=(23,))),
    ("Note Hook", NOTE | {"commit": {"id": COMMIT}}, Activity()),
    ("Pipeline Hook", PIPELINE | {"merge_request": None}, Activity(commits=(COMMIT,))),
    ("Pipeline Hook", PIPELINE | {"merge_request": THING}, Activity(pull_requests=(23,), commits=(COMMIT,))),
    ("Job Hook", JOB, Activity(commits=(COMMIT,))),
    ("Job Hook", JOB | {"ref": "refs/merge-requests/23/merge"}, Activity(pull_requests=(23,), commits=(COMMIT,))),
    ("Push Hook", {"ref": "refs/heads/fix/cart", "after": COMMIT}, Activity(branches=("fix/cart",))),
    ("Tag Push Hook", {"ref": "refs/tags/v1.0.0"}, Activity()),
    ("Wiki Page Hook", {"object_attributes": THING}, Activity()),
]


@pytest.mark.parametrize(("event", "payload", "activity"), CASES)
def test_a_delivery_says_where_to_look(event, payload, activity):
    assert activity_in(event, payload) == activity


@settings(max_examples=60, deadline=None, database=None)
@given(payloads("object_attributes", "merge_request", "issue", "iid", "sha", "ref"))
def test_a_payload_of_any_shape_is_taken(payload):
    assert all(isinstance(activity_in(event, payload), Activity) for event, *_ in CASES)
