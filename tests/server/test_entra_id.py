"""A real server, and a real OIDC provider that stands in for Entra ID with the claims that it sends."""

import httpx2
import pytest

from tests.server.console.provider import running_provider
from tests.server.console.visitors import Visitor
from tests.support.serving import running_server

VOUCHED = {"ann": True, "bob": "1"}
UNVOUCHED = {
    "cy": {"xms_edov": False},
    "di": {"xms_edov": "0"},
    "ed": {"preferred_username": "ed@example.com"},
    "flo": {"xms_edov": True, "email_verified": False},
}
LATER = ("unused", "granted", "disabled")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    claims = {name: {"xms_edov": value} for name, value in VOUCHED.items()} | UNVOUCHED | {name: {} for name in LATER}
    users = {name: {"email": f"{name.title()}@example.com", **own} for name, own in claims.items()}
    with running_provider(tmp_path_factory.mktemp("provider"), users) as issuer:
        flags = "--oidc-issuer", issuer, "--oidc-client-id", "tackroom"
        with running_server(tmp_path_factory.mktemp("server"), *flags, env={"TACKROOM_OIDC_SECRET": "dummy"}) as server:
            server.issuer = issuer
            yield server


def sign_in(server, subject):
    """Who was signed in, if anybody."""
    before = server.admin.audit(action="signed_in")
    visitor = Visitor(server)
    asked = visitor.get("/sign-in/oidc").headers["location"]
    visitor.http.get(visitor.http.post(asked, data={"sub": subject}).headers["location"])
    return [entry["actor"] for entry in server.admin.audit(action="signed_in") if entry not in before]


def test_an_address_counts_only_where_its_domains_owner_is_verified(server):
    assert [sign_in(server, name) for name in VOUCHED] == [["person:ann@example.com"], ["person:bob@example.com"]]
    assert [sign_in(server, name) for name in UNVOUCHED] == [[f"person:oidc-{name}"] for name in UNVOUCHED]


def test_a_person_takes_their_address_once_it_is_vouched_for_unless_something_rests_on_their_name(server):
    for name in LATER:
        assert sign_in(server, name) == [f"person:oidc-{name}"]
        claims = {"email": f"{name}@example.com", "xms_edov": True}
        httpx2.put(f"{server.issuer}/users/{name}", json=claims, trust_env=False).raise_for_status()
    server.admin.post("/grants", principal="person:oidc-granted", role="viewer", scope="*")
    server.admin.put("/principals", id="person:oidc-disabled", disabled=True)
    for _ in range(2):
        assert [sign_in(server, name) for name in LATER] == [["person:unused@example.com"], ["person:oidc-granted"], []]
