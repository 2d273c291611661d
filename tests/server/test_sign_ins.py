"""Sign-ins and removed accounts, on a real server. Time passes by making rows of its store older."""

import pytest

from tackroom.testing import say, shell
from tests.server.console.visitors import Visitor, alert_in
from tests.server.stored import DAY, HOUR, in_store, pass_time
from tests.support.command import tackroom
from tests.support.serving import Client, running_server

PAGE = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """For what concerns the whole server."""
    with running_server(tmp_path_factory.mktemp("sign-ins"), "--drain", "1s") as server:
        yield server


def opens_a_page(visitor):
    return visitor.http.get("/account", headers=PAGE).status_code == 200


def secret_from(visitor, path, **fields):
    page = visitor.follow(visitor.post(path, **fields)).text
    return page.partition('<pre class="secret"><code>')[2].partition("<")[0]


def on_a_new_device(server, link):
    visitor = Visitor(server)
    visitor.post("/sign-in/link", link=link)
    visitor.csrf = visitor.get("/account").text.partition('name="csrf" value="')[2].partition('"')[0]
    return visitor


def test_a_sign_in_renews_while_it_is_used_until_the_limit(server):
    name = server.person().principal
    visitor = Visitor(server, name)
    for seconds in (13 * HOUR, 3 * DAY, *[13 * DAY] * 6):
        pass_time(server, name, seconds)
        assert opens_a_page(visitor)
    pass_time(server, name, 9 * DAY)
    assert not opens_a_page(visitor)


def test_what_a_script_asks_for_is_no_use_and_use_seldom_costs_a_write(server):
    name = server.person().principal
    visitor = Visitor(server, name)

    def stored():
        return in_store(server, "SELECT used, expires FROM tokens WHERE principal = ? AND kind = 'browser'", name)

    before = stored()
    assert opens_a_page(visitor) and stored() == before
    pass_time(server, name, 13 * DAY)
    before = stored()
    for path, headers in (("/", {}), ("/v1/me", PAGE), ("/", PAGE | {"Sec-Fetch-Mode": "cors"})):
        assert visitor.http.get(path, headers=headers).status_code == 200
    assert stored() == before
    pass_time(server, name, DAY)
    assert not opens_a_page(visitor)


def test_an_admins_limits_hold_at_once_and_bring_no_sign_in_back(own_server):
    server, admin = own_server, own_server.admin
    names = [server.person().principal for _ in range(2)]
    old, young = (Visitor(server, name) for name in names)
    pass_time(server, names[0], 2 * HOUR)
    assert "from 5 minutes to 366 days" in admin.put("/sign-in-limits", 400, max_age=30)
    assert admin.put("/sign-in-limits", max_age="1h") == {"idle": 14 * DAY, "sso_idle": 12 * HOUR, "max_age": HOUR}
    admin.put("/sign-in-limits", max_age="90d")
    pass_time(server, names[1], 2 * HOUR)
    assert (opens_a_page(old), opens_a_page(young)) == (False, True)


def test_a_device_gets_no_more_time_than_the_sign_in_that_added_it_and_outlasts_its_end(server):
    name = server.person().principal
    laptop = Visitor(server, name)
    in_store(server, "UPDATE tokens SET began = began - ? WHERE principal = ?", 89 * DAY, name)
    token = Client(server, secret_from(laptop, "/tokens", name="cli", lasts="300d"))
    replaced, link = (secret_from(laptop, "/account/devices") for _ in range(2))
    assert "was used, or has expired" in alert_in(Visitor(server).get(replaced))
    assert server.http.post(f"{server.url}/sign-in/token", json={"link": link}).status_code == 401
    phone = on_a_new_device(server, link)
    assert not opens_a_page(on_a_new_device(server, link))

    unused = secret_from(laptop, "/account/devices")
    assert laptop.post("/sign-out").headers["clear-site-data"] == '"storage"'
    assert (opens_a_page(phone), opens_a_page(on_a_new_device(server, unused))) == (True, False)
    pass_time(server, name, DAY)
    assert not opens_a_page(phone)
    assert "a sign-in over 90d ago" in token.post("/me/links", 403)


def test_all_that_a_token_lets_in_ends_with_it(server, tmp_path):
    person = server.person()
    made = person.post("/tokens", name="short", lasts="1h")
    env = {"TACKROOM_SERVER": server.url, "TACKROOM_TOKEN": made["secret"]}
    browser = on_a_new_device(server, tackroom(tmp_path, "sign-in", env=env, code=0).out.split()[-1])
    phone = on_a_new_device(server, secret_from(browser, "/account/devices"))
    longer = Client(server, secret_from(phone, "/tokens", name="longer", lasts="300d"))
    listed = person.get("/tokens")["items"]
    assert [each["expires"] for each in listed if not each["current"]] == [made["expires"]] * 4

    person.delete(f"/tokens/{made['id']}")
    assert (opens_a_page(browser), opens_a_page(phone)) == (False, False)
    assert "revoked" in longer.get("/me", 401)
    assert "Only people" in server.person(kind="service").post("/me/links", 403)


def test_a_disabled_person_is_signed_out_and_gets_no_link(server):
    name = server.person().principal
    visitor = Visitor(server, name)
    link = secret_from(visitor, "/account/devices")
    server.admin.put("/principals", id=name, disabled=True)
    assert "is disabled" in server.admin.post("/links", 400, principal=name)
    server.admin.put("/principals", id=name, disabled=False)
    assert (opens_a_page(visitor), opens_a_page(on_a_new_device(server, link))) == (False, False)


def test_a_namesake_of_a_removed_person_inherits_nothing(server):
    admin = server.admin
    script = shell("echo 1"), say("One."), shell("echo 2"), say("Two.")
    project = server.project(*script, agent={"permissions": {"ask": ["shell"]}})
    first = server.person(("admin", project.name), name="a/b", groups=["leavers"])
    own, colleagues = first.run(project), admin.run(project)
    first.approve(colleagues, always=True)
    admin.at_rest(colleagues["session"])

    admin.delete("/principals/person:a/b")
    assert "does not know" in admin.delete("/principals/person:a/b", 404)
    assert admin.put("/principals", id="person:a/b")["groups"] == []
    assert [each for each in admin.get("/grants", limit=500)["items"] if each["principal"] == "person:a/b"] == []
    second = server.person(("admin", project.name), name="a/b")
    assert "revoked" in first.get("/me", 401)
    admin.approve(own)
    assert "was removed" in admin.at_rest(own["session"])["error"]
    admin.post(f"/sessions/{colleagues['session']}/messages", text="Go on")
    assert admin.at_rest(colleagues["session"])["status"] == "waiting"
    assert second.run(project)["status"] == "waiting"


def test_a_removed_group_takes_its_roles_along_and_the_last_admin_stays(own_server):
    server, admin = own_server, own_server.admin
    assert "yourself" in admin.delete("/principals/person:admin", 409)
    for group, role in (("admins", "admin"), ("readers", "viewer")):
        granted = admin.post("/grants", principal=f"group:{group}", role=role, scope="*")
        assert "has no members" in granted["warning"]
    member = server.person(groups=["admins", "readers"])
    admin.delete("/principals/group:readers")
    admin.put("/principals", id="group:readers")
    assert member.get("/me")["roles"] == [{"role": "admin", "scope": "*"}]

    member.put("/principals", id="person:admin", disabled=True)
    (grant,) = (each["id"] for each in member.get("/grants")["items"] if each["principal"] == "group:admins")
    refusals = [
        member.delete("/principals/group:admins", 409),
        member.delete(f"/grants/{grant}", 409),
        member.put("/principals", 409, id="group:admins", disabled=True),
        member.put("/principals", 409, id=member.principal, groups=[]),
    ]
    assert all("with no admin" in each for each in refusals)
    server.admin = member


def test_the_audit_finds_names_as_people_type_them_and_notices_a_changed_column(own_server):
    server, admin = own_server, own_server.admin
    project = server.project(say("Done."), name="shop")
    for name in ("ana@example.com", "anabel", "hana"):
        server.person(name=name)

    def actors(actor):
        return {each["actor"] for each in admin.audit(actor=actor)}

    assert actors("Ana") == {"person:ana@example.com", "person:anabel"}
    assert (actors("person:ana"), actors("Person:Anabel")) == (set(), {"person:anabel"})
    (entry,) = admin.audit(project="Shop", action="Project.saved")
    assert entry["project"] == project.name

    in_store(server, "DROP TRIGGER audit_is_never_changed")
    for column in ("actor", "action", "project", "session", "day"):
        in_store(server, f"UPDATE audit SET {column} = 'x' || {column} WHERE seq = ?", entry["seq"])
        assert admin.get("/audit/chain")["first_bad"] == entry["seq"], column
        in_store(server, f"UPDATE audit SET {column} = SUBSTR({column}, 2) WHERE seq = ?", entry["seq"])
    in_store(server, "INSERT INTO audit SELECT 0, body, hash, day, actor, action, project, session FROM audit LIMIT 1")
    assert admin.get("/audit/chain")["intact"] and len(admin.audit()) == admin.get("/audit/chain")["entries"]
