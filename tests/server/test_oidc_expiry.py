"""A real server and a real provider. The server is started again with a short limit, in place of a month's wait."""

import re

from tackroom.testing import say, shell
from tests.server.console.provider import running_provider
from tests.server.console.visitors import Visitor, fields_of
from tests.support.command import eventually
from tests.support.serving import Client, running_server

ANN = "person:ann@example.com"
USERS = {"ann": {"email": "ann@example.com", "email_verified": True, "groups": ["release"]}}


def sign_in_and_make_a_token(server):
    visitor = Visitor(server)
    asked = visitor.get("/sign-in/oidc").headers["location"]
    visitor.get(visitor.http.post(asked, data={"sub": "ann"}).headers["location"].removeprefix(server.url))
    visitor.csrf = fields_of(visitor.get("/account").text, "sign-out")["csrf"]
    page = visitor.follow(visitor.post("/tokens", name="laptop")).text
    return Client(server, re.search(r"tkr_[\w-]{40,}", page)[0], ANN)


def restart(server, *flags):
    server.stop()
    server.flags = list(flags)
    server.start()


def test_who_no_longer_signs_in_loses_groups_and_tokens_and_gets_the_groups_back_by_signing_in(tmp_path):
    with running_provider(tmp_path, USERS) as issuer:
        flags = "--oidc-issuer", issuer, "--oidc-client-id", "tackroom", "--drain", "1s"
        with running_server(tmp_path, *flags, env={"TACKROOM_OIDC_SECRET": "dummy"}) as server:
            admin = server.admin
            project = server.project(shell("true"), say("Done."), agent={"permissions": {"ask": ["shell"]}})
            admin.post("/grants", principal="group:release", role="operator", scope=project.name)
            colleague = server.person(groups=["release"])
            ann = sign_in_and_make_a_token(server)
            waiting = ann.run(project)
            phone = Visitor(server)
            phone.post("/sign-in/link", link=ann.post("/me/links")["secret"])
            assert ANN in phone.get("/account").text

            restart(server, *flags, "--oidc-max-age", "1s")
            (entry,) = eventually(lambda: admin.audit(action="principal.expired"), "the expiry")
            assert entry["detail"] == {"principal": ANN}
            assert "revoked" in ann.get("/sessions", 401)
            assert phone.get("/").headers["location"] == "/sign-in"
            admin.approve(waiting)
            assert admin.at_rest(waiting["session"])["reason"] == "revoked"
            assert colleague.run(project)["status"] == "waiting"

            restart(server, *flags)
            again = sign_in_and_make_a_token(server)
            path = f"/sessions/{waiting['session']}"
            eventually(lambda: again.get(path)["status"] == "finished", "the session's end")
            assert "revoked" in ann.get("/sessions", 401)
