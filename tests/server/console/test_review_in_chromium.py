"""Reviewing a change in Chromium: its files, rounds and comments, and who wrote its lines. The model is scripted."""

import re

import pytest
from playwright.sync_api import expect

from tackroom.testing import call, reply, say, shell
from tests.server.console.visitors import enter
from tests.support.browser import PHONE, browser, visit  # noqa: F401
from tests.support.pictures import picture
from tests.support.serving import script_text

# ruff: noqa: F811, RUF001
expect.set_options(timeout=20_000)
pytestmark = pytest.mark.slow
CODE = "".join(f"value_{number} = compute({number})\n" for number in range(1, 101))


def reviewer_at(visit, server, project, session, **options):
    person = server.person(("merger", project.name))
    seen = enter(visit, server, person.principal, **options)
    seen.page.goto(f"{server.url}/changes/{session}")
    return seen, person


def file_of(page, name):
    return page.get_by_role("region", name=name, exact=True)


def link(place, name):
    return place.get_by_role("link", name=name, exact=True)


def test_sixty_files_are_listed_loaded_as_needed_and_marked_by_each_person(server, visit):
    files = {f"src/m{number:02}.py": CODE.replace("value", f"v{number}") for number in range(60)}
    project = server.project(shell("sed -i '41,60s/compute/derive/' src/*.py"), say("Done."), files=files)
    session = server.admin.run(project)["session"]
    seen, _ = reviewer_at(visit, server, project, session)
    page = seen.page
    first, second, last = (file_of(page, f"src/m{number:02}.py") for number in (0, 1, 59))
    expect(page.locator("#files a")).to_have_count(60)
    expect(last.locator(".line")).to_have_count(0)
    expect(page.locator("#unshown")).to_be_visible()
    expect(first.locator(".line .w").nth(20)).to_have_text("derive")
    expect(first.locator(".line .n").first).to_have_text("38")

    page.keyboard.type("jv")
    expect(first.locator(".line").first).to_be_hidden()
    page.keyboard.press("j")
    expect(second.locator("summary")).to_be_focused()
    link(second, "Show 20 more lines above").press("Enter")
    expect(second.locator(".line code").first).to_have_text("v1_18 = compute(18)")
    link(second, "Show 17 unchanged lines").click()
    expect(second.locator(".line code").first).to_have_text("v1_1 = compute(1)")
    page.keyboard.type("tm59\n")
    expect(last.locator(".line.added").first).to_be_in_viewport()
    expect(page.get_by_role("button", name=re.compile("^Merge"))).to_be_in_viewport()
    page.get_by_role("button", name="Expand all").click()
    expect(page.locator("#unshown")).to_be_hidden()

    link(page, "Split").click()
    expect(page.locator("#progress")).to_have_text("1/60 viewed")
    page.goto(f"{server.url}/changes/{session}")
    expect(second.locator(".sides").nth(3).locator("code")).to_have_text(["v1_41 = compute(41)", "v1_41 = derive(41)"])

    phone, _ = reviewer_at(visit, server, project, session, viewport=PHONE)
    expect(phone.page.locator("#progress")).to_have_text("0/60 viewed")
    phone.page.get_by_role("button", name="Files").click()
    phone.page.get_by_role("link", name="m30.py").click()
    expect(file_of(phone.page, "src/m30.py").locator(".line").first).to_be_in_viewport()
    phone.page.get_by_role("button", name="Review", exact=True).click()
    expect(phone.page.get_by_role("button", name=re.compile("^Merge"))).to_be_in_viewport()
    assert (seen.complaints, phone.complaints, phone.scrolls_sideways) == ([], [], False)


def test_typed_comments_are_sent_along_and_stay_in_place_through_a_round(server, visit):
    edits = "sed -i '10s/compute/a/; 20s/compute/b/; 30d' a.py; echo 1 > b.txt"
    script = shell(edits), say("Done."), shell("sed -i '20s/b(/c(/; 1i import c' a.py"), say("Again.")
    project = server.project(*script, files={"a.py": CODE})
    session = server.admin.run(project)["session"]
    seen, person = reviewer_at(visit, server, project, session)
    page = seen.page
    code = file_of(page, "a.py")
    link(code, "Comment on line 10").click()
    page.keyboard.type("Moves")
    page.keyboard.press("Control+Enter")
    expect(code.locator(".comment")).to_contain_text("Moves")
    for name, text in {"Comment on line 20": "Changes", "Comment on removed line 30": "Keep it"}.items():
        link(code, name).click()
        page.keyboard.type(text)
    for name in ("b.txt", "a.py"):
        file_of(page, name).get_by_role("button", name="Viewed").click()
    expect(page.locator("#progress")).to_have_text("2/2 viewed")
    page.reload()
    expect(page.get_by_role("textbox", name="Comment on removed line 30")).to_have_value("Keep it")
    project.push({"theirs.txt": "from main\n", "a.py": f"{CODE}theirs = 1\n"})
    page.route("**/comments", lambda route: route.fulfill(status=503), times=1)
    page.get_by_role("button", name="Send back with 3 comments").click()
    expect(code.get_by_role("alert")).to_contain_text("Try again")
    page.get_by_role("button", name="Send back with 3 comments").click()
    for words in ("a.py:10: Moves", "a.py:20: Changes", "a.py, removed line 30 `value_30 = compute(30)`: Keep it"):
        expect(page.locator("#timeline")).to_contain_text(words)

    page.get_by_role("link", name="Review the change").click()
    expect(page.locator("#progress")).to_have_text("1/2 viewed")
    expect(code.locator("summary")).to_contain_text("changed since you viewed it")
    expect(code.locator("[id$='-n11'] + .thread")).to_contain_text("Moves")
    expect(code.locator("[id$='-o30'] + .thread")).to_contain_text("Keep it")
    expect(code.locator(".comment", has_text="outdated")).to_contain_text("value_20 = b(20)")
    expect(page.locator("[data-comment-form], #unsent textarea")).to_have_count(0)

    link(page, "Since your review of round 1").click()
    expect(page.locator(".line.added code")).to_have_text(["import c", "value_20 = c(20)"])
    expect(code.locator(".line.removed + .thread")).to_contain_text("Changes")
    # The form's request is held back, as a slow check would hold it.
    page.evaluate("addEventListener('submit', (event) => event.preventDefault(), {once: true})")
    page.get_by_role("button", name=re.compile("^Merge")).click()
    expect(page.locator("#working")).to_contain_text("Merging")
    person.merge(session)
    page.reload()
    expect(page.locator("#change-state")).to_contain_text(f"merged by {person.principal}")
    expect(page.locator("#decided")).to_have_text(re.compile(r"Merged .*, on \d{4}-.* UTC, as \w{12}"))
    assert [each for each in seen.complaints if "503" not in each] == []


def test_a_whole_review_takes_only_the_keyboard(server, visit):
    script = shell("echo 1 > a.txt; seq 200 > b.lock"), say("Done."), shell("echo 2 > a.txt"), say("Again.")
    project = server.project(*script)
    session = server.admin.run(project)["session"]
    seen, person = reviewer_at(visit, server, project, session)
    page = seen.page

    def activate(target):
        for _ in range(40):
            if target.evaluate("each => each === document.activeElement"):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        pytest.fail("Tab does not reach it")

    page.keyboard.press("j")
    activate(link(page, "Comment on line 1"))
    page.keyboard.type("Make it 2")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".comment")).to_contain_text("Make it 2")
    page.keyboard.press("v")
    expect(page.locator("#progress")).to_have_text("1/2 viewed")
    page.keyboard.press("j")
    expect(file_of(page, "b.lock")).to_contain_text("It looks generated")
    expect(page.locator("#unshown")).to_be_visible()
    activate(link(page, "Show the diff"))
    expect(page.locator("#unshown")).to_be_hidden()
    page.keyboard.press("/")
    activate(page.locator("#send-back"))
    activate(page.get_by_role("link", name="Review the change"))
    expect(page.locator("#round")).to_have_text("2")
    page.wait_for_load_state()

    page.keyboard.press("j")
    activate(link(page, "Comment on line 1"))
    page.keyboard.type("Typed in the whole change")
    page.goto(f"{server.url}/changes/{session}?since=1")
    page.keyboard.type("/More")
    activate(page.locator("#send-back"))
    # The question is answered with no.
    assert seen.complaints == ["Send it back without 1 comment that you typed in another view of this change?"]
    page.keyboard.press("d")
    activate(page.get_by_role("button", name=re.compile("^Merge")))
    expect(page.locator("#change-state")).to_contain_text(f"merged by {person.principal}")
    assert project.read("a.txt").strip() == "2"


def test_a_line_leads_to_the_call_that_wrote_it_with_its_reason_and_approver(server, visit):
    helping = reply(call("write", path="helped.txt", content="by the helper\n"), text="The helper's reason.")
    script = (
        reply(shell("sed -i '50s/compute/derive/' a.py"), text="It was deprecated."),
        reply(call("edit", path="a.py", old="value_52 = compute(52)\n", new=""), text="Nobody uses it."),
        call("delegate", agent="helper", task="Help"),
        say("Done."),
    )
    project = server.project(
        *script,
        agent={"harness": {"subagents": ["helper"]}, "permissions": {"ask": ["shell"]}},
        top={"agents": {"helper": {"model": "scripted:helper.json"}}},
        files={"a.py": CODE, "helper.json": script_text(helping, say("Helped."))},
    )
    waiting = server.admin.run(project)
    server.admin.approve(waiting)
    session = server.admin.at_rest(waiting["session"])["session"]
    # The diff now has other line numbers than the session's own files.
    project.push({"a.py": f"# One\n# Two\n{CODE}"})
    seen, _ = reviewer_at(visit, server, project, session)
    page = seen.page
    expected = {
        ("a.py", "Why line 52"): "Written by coder.*sed -i.*It was deprecated.*Approved by.*person:admin",
        ("a.py", "Why removed line 54"): "Removed by coder.*edit.*Nobody uses it",
        ("helped.txt", "Why line 1"): "Written by helper.*write.*The helper's reason",
    }
    for (name, line), words in expected.items():
        link(file_of(page, name), line).click()
        expect(page.locator(".why").last).to_contain_text(re.compile(words, re.DOTALL))
        expect(page.locator(".why").last.locator("article")).to_have_count(1)
    link(page, "See the call in the timeline").last.click()
    expect(page.locator(".row:target")).to_contain_text("The helper's reason.")
    (written,) = server.admin.get(f"/changes/{session}/why", path="a.py", line=52)["calls"]
    assert (written["tool"], written["approver"], seen.complaints) == ("shell", "person:admin", [])


def test_text_of_any_script_and_images_are_shown_as_they_are(server, visit, tmp_path):
    honest = ["こんにちは\u3000世界", "Bonjour\u00a0!", 'f("می\u200cخواهم", 12, "سلام")', "👨\u200d👩\u200d👧 ❤\ufe0f"]
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"><script>alert(1)</script></svg>\n'
    written = {"a.txt": "".join(f"{line}\r\n" for line in honest), "b.txt": "user\u202e\n", "c.svg": svg}
    written["d.txt"] = "\ufeffone\r\ntwo\n"
    script = reply(*(call("write", path=name, content=text) for name, text in written.items()))
    files = {"logo.png": picture((40, 30)), "new.png": picture((80, 30))}
    project = server.project(script, shell("cp new.png logo.png"), say("Done."), files=files)
    session = server.admin.run(project)["session"]
    seen, _ = reviewer_at(visit, server, project, session)
    page = seen.page
    exported = tmp_path / "session.html"
    exported.write_bytes(server.admin.request("GET", f"/sessions/{session}/export?format=html").content)
    export = visit(exported).page
    export.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    # The left edge of the first word's two halves, of the number, and of the last word.
    edges = """line => ["م", "خ", "1", "س"].map((letter) => {
        const walk = document.createTreeWalker(line, NodeFilter.SHOW_TEXT), range = new Range();
        while (!walk.nextNode().data.includes(letter));
        range.setStart(walk.currentNode, walk.currentNode.data.indexOf(letter));
        range.setEnd(walk.currentNode, range.startOffset + 1);
        return range.getBoundingClientRect().left;
    })"""
    for lines, sign in ((page.locator(".line.added code"), ""), (export.locator("#change ins"), "+")):
        assert lines.all_text_contents()[:5] == [sign + line for line in (*honest, r"user\u202e")]
        expect(lines.locator("mark")).to_have_count(1)
        first_half, second_half, number, last_word = lines.nth(2).evaluate(edges)
        assert 0 < second_half < first_half < number < last_word, (sign, lines.nth(2).evaluate(edges))

    labels = file_of(page, "d.txt").locator(".nonprinting")
    expect(labels).to_have_text(["BOM", "CR"])
    assert labels.last.bounding_box()["width"] > 10
    for image, width in zip(page.locator(".images img").all(), (7, 40, 80), strict=True):
        image.scroll_into_view_if_needed()
        expect(image).to_have_js_property("naturalWidth", width)
    headers = page.request.get(server.url + page.locator(".images img").first.get_attribute("src")).headers
    assert (headers["content-disposition"], "sandbox" in headers["content-security-policy"]) == ("attachment", True)
    assert seen.complaints == []
