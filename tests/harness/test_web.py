from tackroom.testing import call, say
from tests.support.servers import serving
from tests.support.sessions import results, scripted


def test_an_at_sign_is_refused_before_the_host_and_not_in_a_query_that_follows_it():
    with serving(lambda seen, _: (200, {}, seen.path.encode())) as server:
        urls = (f"{server.url}?to=ann@example.com", f"http://ann:word@{server.place}/")
        permissions = {"allow": [f"net({server.place})"]}
        agent, model = scripted(
            *(call("fetch", url=url) for url in urls), say("Ok."), tools=["fetch"], permissions=permissions
        )
        agent.run("Go")
    assert results(model) == [
        f"[200 {urls[0]}]\n/?to=ann@example.com",
        "The address cannot hold a user name or a password. Use a shell command.",
    ]


def test_fetch_says_what_it_left_out_of_a_page():
    pages = {
        "/long": b"<p>Start</p><!--" + b"x" * 400_000 + b"--><script>" + b"x" * 200_000 + b"</script><p>End</p>",
        "/old": b'<p>Gr\xf6\xdfe</p><img src="data:,x" alt="Sales by year">',
    }
    with serving(lambda seen, _: (200, {"Content-Type": "text/html"}, pages[seen.path])) as server:
        calls = [call("fetch", url=server.url + path) for path in pages]
        agent, model = scripted(*calls, say("Ok."), tools=["fetch"], permissions={"allow": [f"net({server.place})"]})
        agent.run("Go")
    long, old = results(model)
    assert long.endswith("\n[The rest is too large to fetch. Download it with a shell command.]")
    assert "[image: Sales by year]\n[\ufffd may stand for bytes that were not decoded." in old
