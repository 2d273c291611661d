"""The proxy, with real programs in a real sandbox, against servers on loopback."""

import asyncio
import base64
import gzip
import os
import shutil
import socket
import threading

import pytest
import uv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tackroom import Sandbox, UsageError
from tackroom.core.config.agent import PolicyConfig
from tackroom.policy.net import NetPolicy
from tackroom.runtime.egress.proxy import Proxy
from tackroom.runtime.egress.vault import Vault, placeholder
from tests.support.environment import require
from tests.support.servers import COMPANY, company_proxy, echo, packages, serving, trust_company

TOKEN, HELD = "made-up-token-5f2c9a7e41", placeholder("TOKEN")
CURL = "curl -sS --max-time 20"
BEARER = f'{CURL} -H "Authorization: Bearer $TOKEN"'
# Sent to the proxy's port, although the host is loopback.
BY_PROXY = f"{CURL} --noproxy ''"

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def company(tmp_path):
    require(shutil.which("curl"), "curl")
    trust_company(tmp_path)
    os.environ["MY_TOKEN"] = TOKEN


def sandbox(*allowed, secret_for=(), source=None, **permissions):
    secrets = {"TOKEN": (source or {"env": "MY_TOKEN"}) | {"hosts": list(secret_for)}} if secret_for else None
    return Sandbox(permissions={"allow": [f"net({each})" for each in allowed], **permissions}, secrets=secrets)


def test_an_unlisted_host_is_refused_with_its_name_and_the_rule():
    with sandbox() as box:
        assert box.run(f"{CURL} http://unlisted.example.com/a").output == (
            "tackroom refused GET http://unlisted.example.com/a: network: deny (permissions.network). "
            "The rule that would allow it is net(unlisted.example.com).\n"
        )
        assert "403" in box.run(f"{CURL} https://unlisted.example.com:8443").output
        assert box.refused[1].endswith("The rule that would allow it is net(unlisted.example.com:8443).")


def test_one_granted_port_opens_no_other_and_the_rest_of_loopback_is_the_sandboxs_own():
    with serving() as granted, serving() as other, sandbox(granted.place) as box:
        assert [box.run(f"{curl} {granted.url}").output for curl in (CURL, BY_PROXY, f"{BY_PROXY} -p")] == [
            "hello\n"
        ] * 3
        assert all("hello" not in box.run(f"{curl} {other.url}").output for curl in (CURL, BY_PROXY, f"{BY_PROXY} -p"))
        own = f"python3 -m http.server {other.server_port} & {CURL} --retry 9 --retry-connrefused {other.url}"
        assert "Directory listing" in box.run(own).output
    assert other.connections == 0


def test_a_wildcard_does_not_reach_a_private_address():
    with serving() as server, sandbox(f"*:{server.server_port}") as box:
        assert "is private, and no rule names localhost" in box.run(f"{BY_PROXY} {server.url}").output
    assert server.connections == 0


def test_a_tunnel_carries_any_protocol_also_one_whose_server_speaks_first():
    def greet():
        with listener.accept()[0] as peer:
            peer.sendall(b"ready\n")
            peer.sendall(peer.recv(100).upper())

    with socket.create_server(("127.0.0.1", 0)) as listener, sandbox(f"localhost:{listener.getsockname()[1]}") as box:
        threading.Thread(target=greet, daemon=True).start()
        talk = f"exec 3<>/dev/tcp/127.0.0.1/{listener.getsockname()[1]}; read a <&3; echo $a >&3; cat <&3"
        assert box.run(talk).output == "READY\n"


@pytest.mark.parametrize("curl", [CURL, BY_PROXY])
def test_tls_is_ended_only_where_a_rule_needs_it_and_then_each_request_is_decided(curl):
    with serving(tls="localhost") as plain, serving(tls="localhost") as ruled:
        with sandbox(plain.place, f"GET {ruled.place}/issues/**") as box:
            box.write("company.pem", COMPANY.pem)
            end_to_end = [box.run(f"{curl} --cacert company.pem {each.url}").output for each in (plain, ruled)]
            assert end_to_end[0] == "hello\n" and "certificate" in end_to_end[1]
            both = box.run(f"{curl} {ruled.url}/issues/1 {ruled.url}/issues/2 {ruled.url}/admin").output
            assert both.startswith("hello\nhello\ntackroom refused GET")
            assert "refused POST" in box.run(f"{curl} -d x {ruled.url}/issues/1").output
            assert "Host header" in box.run(f"{curl} -H 'Host: other.example.com' {ruled.url}/issues/1").output
            box.run(f"{curl} -H 'X-HTTP-Method-Override: DELETE' {ruled.url}/issues/3")
    assert [seen.path for seen in ruled.seen] == ["/issues/1", "/issues/2", "/issues/3"]
    assert "x-http-method-override" not in ruled.seen[-1].headers and ruled.connections == 2


def test_a_server_that_cannot_be_verified_gets_no_request():
    del os.environ["TACKROOM_CA_BUNDLE"]
    with serving(echo, tls="localhost") as server, sandbox(server.place, secret_for=[server.place]) as box:
        assert "its certificate is not trusted" in box.run(f"{BEARER} {server.url}").output
    assert server.seen == []


def test_a_secret_goes_to_its_own_host_alone_and_never_after_a_redirect():
    with serving(echo, tls="localhost") as own, serving(echo, tls="localhost") as other:
        with sandbox(own.place, other.place, secret_for=[own.place]) as box:
            box.run(f'{BEARER} --location-trusted "{own.url}/redirect?{other.url}/"')
            box.run(f'{CURL} -u "bot:$TOKEN" -d "$TOKEN" "{own.url}/?key=$TOKEN"')
    assert [seen.headers["authorization"] for seen in (*own.seen, *other.seen)] == [
        f"Bearer {TOKEN}",
        f"Basic {base64.b64encode(f'bot:{TOKEN}'.encode()).decode()}",
        f"Bearer {HELD}",
    ]
    assert (own.seen[1].path, own.seen[1].body) == (f"/?key={TOKEN}", HELD.encode())


def test_a_reply_that_echoes_a_secret_is_scrubbed_before_it_enters_the_sandbox():
    with serving(echo) as server, sandbox(server.place, secret_for=[server.place]) as box:
        for path in ("plain", "chunks", "gzip", "base64", "brotli"):
            box.run(f"{BEARER} -D head -o {path} {server.url}/{path}; cat head >> heads")
        assert [box.read(path).strip() for path in ("plain", "chunks", "gzip")] == [f"Bearer {HELD}".encode()] * 3
        assert HELD.encode() in box.read("base64") and f"x-seen: Bearer {HELD}".encode() in box.read("heads")
        assert b"compressed in a way" in box.read("brotli")


def test_a_secrets_command_runs_again_when_its_token_expires(tmp_path):
    source = {"command": f"echo x >> {tmp_path}/runs; echo made-up-token-$(wc -l < {tmp_path}/runs)", "ttl": "1h"}
    with serving(echo) as server, sandbox(server.place, secret_for=[server.place], source=source) as box:
        box.run(f"{BEARER} {server.url}/a {server.url}/expired {server.url}/b")
    with serving(echo) as later, sandbox(later.place, secret_for=[later.place], source=source | {"ttl": 0.01}) as box:
        box.run(f"sleep 0.1; {BEARER} {later.url}")
    assert [seen.headers["authorization"][-1] for seen in (*server.seen, *later.seen)] == ["1", "1", "2", "4"]


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ({"env": "UNSET"}, r"\$UNSET, which is not set"),
        ({"file": "/nope"}, "No such file"),
        ({"command": "echo $MY_TOKEN; exit 3"}, "exit code 3"),
        ({"command": "printf 'two\\nlines'"}, "must be one line"),
        ({"command": "yes"}, "must be one line"),
    ],
)
def test_a_secret_that_cannot_be_had_is_an_error_at_the_start(source, advice):
    with pytest.raises(UsageError, match=advice) as error, sandbox(secret_for=["a.example.com"], source=source):
        pass
    assert TOKEN not in str(error.value)


def test_a_secret_file_as_an_editor_saves_it(tmp_path):
    (tmp_path / "token").write_bytes(f"{TOKEN}\r\n".encode("utf-8-sig"))
    source = {"file": str(tmp_path / "token")}
    with serving(echo) as server, sandbox(server.place, secret_for=[server.place], source=source) as box:
        box.run(f"{BEARER} {server.url}")
    assert server.seen[0].headers["authorization"] == f"Bearer {TOKEN}"


def test_a_company_proxy_with_a_password_and_a_private_authority_is_chained_after_policy():
    with serving(echo, tls="api.example.com") as api, serving(company_proxy(api)) as proxy:
        os.environ["HTTPS_PROXY"] = os.environ["HTTP_PROXY"] = f"http://me:p%40ss@127.0.0.1:{proxy.server_port}"
        with sandbox("api.example.com") as box:
            assert box.run(f"{CURL} https://api.example.com").output == "none\n"
            assert "p%40ss" not in box.run("env").output
            box.run(f"{CURL} https://unlisted.example.com")
        with sandbox("api.example.com", secret_for=["api.example.com"]) as box:
            assert box.run(f"{BEARER} https://api.example.com").output == f"Bearer {HELD}\n"
            assert box.run(f"{BEARER} http://api.example.com/a").output == "plain http://api.example.com/a\n"
    assert [seen.path for seen in proxy.seen] == ["api.example.com:443"] * 2 + ["http://api.example.com/a"]
    assert api.seen[1].headers["authorization"] == f"Bearer {TOKEN}"
    assert proxy.seen[2].headers["authorization"] == f"Bearer {HELD}", "a secret went out in the clear"


def test_bodies_stream_both_ways():
    first_seen = threading.Event()

    def respond(seen, _):
        def events():
            yield b"first\n"
            yield b"second\n" if first_seen.wait(20) else b"too late\n"

        if seen.path == "/seen":
            first_seen.set()
        return 200, {}, events() if seen.path == "/events" else b"%d\n" % len(seen.body)

    with serving(respond, tls="localhost") as server, sandbox(server.place, secret_for=[server.place]) as box:
        reading = f"{CURL} -N {server.url}/events | (read a; {CURL} {server.url}/seen >/dev/null; cat)"
        assert box.run(reading).output == "second\n"
        assert box.run(f"head -c 30000000 /dev/zero | {CURL} -T - {server.url}/up").output == "30000000\n"


def test_python_and_node_trust_the_proxy_with_no_set_up_also_under_strict_checks():
    require(shutil.which("node"), "node")
    with serving(tls="localhost") as server, sandbox(f"GET {server.place}") as box:
        box.write(
            "get.py",
            "import ssl, sys, urllib.request\n"
            "context = ssl.create_default_context()\n"
            "context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN\n"
            "print(urllib.request.urlopen(sys.argv[1], context=context).read().decode(), end='')",
        )
        node = f"node --no-warnings -e 'fetch(\"{server.url}\").then(r => r.text()).then(t => process.stdout.write(t))'"
        assert box.run(f"python3 get.py {server.url}; {node}").output == "hello\nhello\n"


def test_uv_installs_from_an_allowed_index_with_no_set_up():
    runtime = {"mounts": [f"{uv.find_uv_bin()}:/tools/uv"]}
    with serving(packages, tls="localhost") as index:
        with Sandbox(permissions={"allow": [f"net(GET {index.place})"]}, runtime=runtime) as box:
            box.run(f"/tools/uv pip install --target lib --index-url {index.url}/simple greeting")
            assert b"hello" in box.read("lib/greeting.py")


class Recorded:
    def __init__(self, chunks):
        self.chunks, self.written, self.taken = iter(chunks), b"", 0

    async def read(self):
        self.taken += len(data := next(self.chunks, b""))
        return data

    async def write(self, data):
        self.written += data

    async def finish(self):
        self.chunks = iter(())


def send_to_proxy(chunks):
    """Nothing is allowed, so whatever is sent, no connection is tried."""
    gate, stream = NetPolicy(PolicyConfig()), Recorded(chunks)
    asyncio.run(Proxy(gate, Vault(())).serve(stream))
    return gate, stream


PIECES = [b"GET ", b"CONNECT ", b"HEAD ", b"http://", b"a.example.com", b":443", b":0", b"[::", b"]", b"@", b"/", b"%"]
PIECES += [b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", b"Host: ", b"\r\n", b"Content-Length: 5", b"Transfer-Encoding: chunked"]


@settings(derandomize=True, max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from([b"", b"GET http://", b"CONNECT ", b"HEAD https://"]),
    st.lists(st.sampled_from(PIECES) | st.binary(min_size=1, max_size=3), max_size=8),
    st.sampled_from([b"", b" HTTP/1.0\r\n\r\n", b" HTTP/1.1\r\nHost: a.example.com\r\n\r\n"]),
)
def test_any_bytes_end_in_a_recorded_refusal(start, middle, end):
    gate, stream = send_to_proxy(filter(None, [start, *middle, end]))
    assert not gate.reached
    assert stream.taken == 0 or (stream.written.startswith(b"HTTP/1.1 4") and len(gate.refusals) == 1)


def test_an_endless_request_is_cut_off():
    def endless():
        yield b"GET http://a.example.com/ HTTP/1.1\r\n"
        while True:
            yield b"X: " + b"y" * 1000 + b"\r\n"

    gate, stream = send_to_proxy(endless())
    assert stream.taken < 100_000 and "not a request that the proxy can read" in str(*gate.refusals)


def test_requests_that_were_given_up_on_do_not_use_up_the_listener():
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as silent, serving() as server:
        port = silent.getsockname()[1]
        with sandbox(f"localhost:{port}", server.place) as box:
            box.run(f"for n in $(seq 300); do echo hello > /dev/tcp/127.0.0.1/{port}; done")
            assert box.run(f"{CURL} {server.url}").output == "hello\n"


def test_a_secret_whose_file_the_sandbox_could_read_is_refused(tmp_path):
    (folder := tmp_path / "settings").mkdir()
    (folder / "token").write_text(TOKEN)
    secrets = {"TOKEN": {"file": str(folder / "token"), "hosts": ["a.example.com"]}}
    for place in ({"runtime": {"mounts": [f"{folder}:/settings"]}}, {"repo": folder}):
        with pytest.raises(UsageError, match="could read the secret"), Sandbox(secrets=secrets, **place):
            pass


def test_a_compressed_reply_that_is_cut_short_does_not_pass_for_whole():
    cut = gzip.compress(os.urandom(100_000))[:30_000]
    with serving(lambda *_: (200, {"content-encoding": "gzip"}, cut)) as server:
        with sandbox(server.place, secret_for=[server.place]) as box:
            assert box.run(f"{CURL} -o /dev/null {server.url}").exit_code == 18
            assert "broke off" in box.refused[0]
