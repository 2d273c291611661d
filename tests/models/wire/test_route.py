import shutil
import ssl
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import Text
from tackroom.core.model import Model
from tackroom.core.util.network import proxy_for
from tackroom.models.wire.connection import ssl_context_for
from tackroom.testing import StrictServer, say
from tests.models.talk import Talk
from tests.support.environment import require

PROXY = "http://proxy.example.com:3128"


@pytest.mark.parametrize(
    ("url", "environ", "proxy"),
    [
        ("https://api.example.com/v1", {}, None),
        ("https://api.example.com/v1", {"HTTPS_PROXY": PROXY}, PROXY),
        ("https://api.example.com/v1", {"https_proxy": "proxy.example.com:3128"}, PROXY),
        ("https://api.example.com/v1", {"HTTP_PROXY": PROXY}, None),
        ("https://api.example.com/v1", {"HTTPS_PROXY": PROXY, "NO_PROXY": "a.test, .example.com"}, None),
        ("https://api.example.com/v1", {"HTTPS_PROXY": PROXY, "NO_PROXY": "ample.com"}, PROXY),
        ("http://localhost:11434/v1", {"HTTP_PROXY": PROXY}, None),
    ],
)
def test_the_environment_picks_the_proxy(url, environ, proxy):
    assert proxy_for(url, environ) == proxy


def test_an_unusable_proxy_or_certificate_file_is_named(tmp_path):
    with pytest.raises(UsageError, match="HTTPS_PROXY is not an HTTP proxy"):
        proxy_for("https://api.example.com", {"HTTPS_PROXY": "socks5://proxy.example.com"})
    with pytest.raises(UsageError, match="SSL_CERT_FILE"):
        ssl_context_for("https://api.example.com", {"SSL_CERT_FILE": str(tmp_path / "missing.pem")})


async def test_a_request_goes_through_the_proxy():
    with StrictServer([say("Hi")]) as proxy:
        model = Model("openai-chat:m", "http://models.invalid/v1", proxy.key)
        async with Talk(model, environ={"HTTP_PROXY": proxy.url}) as talk:
            await talk.ask()
    assert [request.path for request in proxy.requests] == ["http://models.invalid/v1/chat/completions"]


async def test_a_private_certificate_is_refused_until_ssl_cert_file_names_it(tmp_path):
    require(shutil.which("openssl"), "openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)

    async def answer(request):
        return web.json_response({"choices": [{"message": {"content": "Hi"}}]})

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    server = Server(app)
    await server.start_server(ssl=context)
    try:
        model = Model("openai-chat:m", str(server.make_url("")))
        async with Talk(model) as talk:
            with pytest.raises(ModelError, match="SSL_CERT_FILE") as caught:
                await talk.ask()
        assert not caught.value.retryable
        async with Talk(model, environ={"SSL_CERT_FILE": str(certificate)}) as talk:
            assert (await talk.ask()).parts == (Text("Hi"),)
    finally:
        await server.close()
