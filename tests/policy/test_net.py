from dataclasses import replace

import pytest

from tackroom import Agent, UsageError
from tackroom.api.permissions import policy_config
from tackroom.control.policy.organisation import parse_organisation
from tackroom.core.egress import NetRequest
from tackroom.core.util.network import canonical_host
from tackroom.policy.net import NetPolicy, rules_allowing


def policy(**rules):
    return NetPolicy(
        policy_config(
            {name: given if name == "network" else [f"net({each})" for each in given] for name, given in rules.items()}
        )
    )


def get(path, method="GET"):
    return NetRequest("api.example.com", 443, method, "https", path)


@pytest.mark.parametrize(
    ("pattern", "host", "port", "allowed"),
    [
        ("example.com", "EXAMPLE.com.", 443, True),
        ("example.com", "example.com", 80, True),
        ("example.com", "example.com", 8080, False),
        ("example.com:8080", "example.com", 443, False),
        ("example.com", "a.example.com", 443, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("*", "example.org", 443, True),
        ("*", "example.org", 22, False),
        ("bücher.example.com", "xn--bcher-kva.example.com", 443, True),
        ("localhost:5000", "0x7f.1", 5000, True),
        ("[::1]:5000", "127.0.0.1", 5000, True),
    ],
)
def test_hosts_and_ports(pattern, host, port, allowed):
    assert policy(allow=[pattern]).denies(NetRequest(canonical_host(host), port)) is not allowed


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        *((path, True) for path in ("/issues", "/issues/", "/issues/7/notes?q=/../x", "/issues/a%20b")),
        *((path, False) for path in ("/issuesx", "/issues/../admin", "/issues/%2e%2e/admin", "/issues/..;/admin")),
        *(
            (path, False)
            for path in ("/issues/%252e%252e/admin", "/issues/..\\admin", "/admin/../issues/7", "/Issues/7")
        ),
    ],
)
def test_a_path_is_allowed_only_if_every_reading_of_it_is(path, allowed):
    assert policy(allow=["GET api.example.com/issues/**"]).denies(get(path)) is not allowed


@pytest.mark.parametrize(
    "path",
    [
        "/admin",
        "/ADMIN/x",
        "//admin",
        "/x/../admin/",
        "/%61dmin",
        "/admin;v=1/x",
        "/./admin?a",
        "/%61dmin/%252e%252e/x",
    ],
)
def test_a_path_is_denied_if_any_reading_of_it_is(path):
    gate = policy(allow=["api.example.com"], deny=["api.example.com/admin/**"])
    assert gate.denies(get(path)) and not gate.denies(get("/administrator"))


def test_tls_is_ended_only_for_an_open_host_with_a_rule_on_methods_or_paths():
    gate = policy(allow=["*.example.com"], ask=["POST api.example.com"], deny=["DELETE example.org"])
    assert [gate.inspects(host, 443) for host in ("api.example.com", "www.example.com", "example.org")] == [
        True,
        False,
        False,
    ]
    assert [gate.decide(get("/", method)).decision for method in ("GET", "POST", "post")] == ["allow", "ask", "ask"]


def test_only_a_rule_with_the_very_host_names_it():
    assert [policy(allow=[rule]).names(get("/")) for rule in ("api.example.com", "*.example.com", "*")] == [
        True,
        False,
        False,
    ]
    assert not policy(network="ask").names(get("/"))


@pytest.mark.parametrize("request_", [get("/a/b.json?key=1", "POST"), get("/"), get("/a*(b)"), NetRequest("::1", 8443)])
def test_each_rule_that_is_offered_would_allow_the_request(request_):
    for rule in rules_allowing(request_):
        assert not NetPolicy(policy_config({"allow": [rule]})).denies(request_)


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("https://example.com/", "write example.com"),
        ("api.*.com", "a star may stand"),
        ("example.com:99999", "HOST:PORT"),
        ("PSOT example.com", "Did you mean 'POST'"),
        ("example.com/a?b=1", "no query"),
        ("a.example.com,b.example.com", "not a host name"),
    ],
)
def test_a_net_rule_that_can_never_match_is_refused(pattern, advice):
    with pytest.raises(UsageError, match=advice):
        Agent("local:tiny", permissions={"allow": [f"net({pattern})"]})


def test_a_pattern_with_an_escape_in_it_still_restricts():
    assert policy(allow=["api.example.com"], deny=["api.example.com/p/g%2Fp/**"]).denies(get("/p/%67%2Fp/x"))


def on_port(gate, port, host="example.com"):
    return gate.decide(NetRequest(host, port)).decision


@pytest.mark.parametrize("denied", ["example.com", "*.com", "*"])
def test_a_denial_with_no_port_covers_every_port(denied):
    assert on_port(policy(allow=["example.com:8443"], deny=[denied]), 8443) == "deny"
    assert on_port(policy(network="ask", deny=[denied]), 8443) == "deny"
    assert on_port(policy(allow=["example.com:8443"], deny=[f"{denied}:443"]), 8443) == "allow"


def test_a_denied_method_with_no_port_is_looked_for_on_every_open_port():
    gate = policy(allow=["example.com:8443"], deny=["DELETE example.com"])
    assert (gate.inspects("example.com", 8443), gate.inspects("example.com", 22)) == (True, False)
    denied = [gate.denies(NetRequest("example.com", 8443, method, "https", "/")) for method in ("DELETE", "GET")]
    assert denied == [True, False]


def test_an_ask_with_no_port_restricts_every_port_and_opens_only_the_webs():
    gate = policy(allow=["example.com:8443"], ask=["example.com"])
    assert [on_port(gate, port) for port in (443, 8443, 22)] == ["ask", "ask", "deny"]
    private = policy(network="ask", ask=["10.0.0.1"])
    assert [on_port(private, port, "10.0.0.1") for port in (443, 22)] == ["ask", "deny"]
    assert not policy(allow=["*:22"], ask=["10.0.0.1"]).names(NetRequest("10.0.0.1", 22))


@pytest.mark.parametrize("decision", ["deny", "ask"])
def test_an_organisations_rule_with_no_port_covers_the_port_that_a_project_opens(decision):
    source = f"version: 1\npermissions: {{{decision}: ['net(example.com)']}}".encode()
    own = policy_config({"allow": ["net(example.com:8443)"]})
    gate = NetPolicy(replace(own, above=parse_organisation(source, "policy.yaml").policy))
    assert [on_port(gate, port) for port in (8443, 22)] == [decision, "deny"]


def test_nobody_is_asked_about_a_private_address_that_no_approval_could_open():
    gate = policy(network="ask")
    assert [gate.decide(NetRequest(host, 443)).decision for host in ("10.0.0.1", "example.com")] == ["deny", "ask"]


@pytest.mark.parametrize("network", ["ask", "deny"])
def test_a_request_that_no_rule_matches_stays_unlisted_under_an_organisations_policy(network):
    own = policy_config({"network": network})
    governed = NetPolicy(replace(own, above=parse_organisation(b"version: 1", "policy.yaml").policy))
    decision = governed.decide(get("/"))
    assert (decision.decision, decision.unlisted) == (network, True)
    assert governed.refusal(get("/"), decision).allow == rules_allowing(get("/"))
