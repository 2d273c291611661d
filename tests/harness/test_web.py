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
