"""Reading a change with no script, and through the API. The model is scripted."""

import html
import json
import random
import re
import time
from types import SimpleNamespace

import pytest

from tackroom.runtime.git.command import Git
from tackroom.runtime.git.diffs import hunks_between
from tackroom.runtime.git.snapshot_store import init_repository
from tackroom.server.console.review import diffs, highlighting
from tackroom.server.console.review.diffs import PART_ROWS, bodies_of
from tackroom.server.console.review.places import Place
from tackroom.sessions.review.reading.files import files_of
from tackroom.sessions.review.reading.lines import FileLines
from tackroom.testing import call, say, shell
from tests.server.console.visitors import Visitor, alert_in, fields_of
from tests.support.pictures import picture
from tests.support.repos import commit, git, make_repository
from tests.support.serving import script_text

NUMBERS = "".join(f"line {number}\n" for number in range(1, 101))


@pytest.fixture
def admin(server):
    visitor = Visitor(server, "person:admin")
    yield visitor
    visitor.http.close()


def version_of(server, path, name, **query):
    return server.admin.get(f"{path}/file", path=name, **query)["version"]


def lines_in(answer):
    """Each line's kind, name and text."""
    found = re.findall(r'class="line (\w+)" id="f\w+-(\w+)">.*?<code>(.*?)</code>', answer.text)
    return [(kind, name, html.unescape(re.sub("<.*?>", "", text))) for kind, name, text in found]


def link_in(answer, words):
    return html.unescape(re.search(rf'<a href="([^"]*)"[^>]*>{words}', answer.text)[1])


def test_the_rows_of_any_two_files_add_up_to_both(tmp_path):
    init_repository(tmp_path / "git", "sha1")
    scratch = Git.private(tmp_path / "git")
    chance = random.Random(1)
    pieces = [b"a\n", b"b\n", b"\n", b"c\r\n", b"@@ -1 +1 @@\n", b"diff --git a/1\n", b"\xe9", b"\x0c\n"]
    texts = [b"", *(b"".join(chance.choices(pieces, k=chance.randrange(1, 25))) for _ in range(20))]
    ids = {text: scratch.run("hash-object", "-w", "--stdin", data=text).strip() for text in texts}
    pairs = [(old, new) for old in texts for new in texts]
    for (old, new), hunks in zip(pairs, hunks_between(scratch, [(ids[a], ids[b]) for a, b in pairs]), strict=True):
        lines = FileLines(old, new, hunks)
        rows = list(lines.rows(range(lines.size)))
        for side in ("old", "new"):
            shown = [(getattr(row, side), row.text) for row in rows if getattr(row, side)]
            assert shown == list(enumerate(lines.sides[side], 1))
            assert all(getattr(rows[lines.position_of(side, number)], side) == number for number, _ in shown)
        assert list(lines.rows(range(2, 7))) == rows[2:7]


def test_a_text_that_outlasts_the_highlighter_is_shown_plain_and_tried_once(monkeypatch):
    source = (f"{time.time()}.py", "def f(): pass\n")
    monkeypatch.setattr(highlighting, "SECONDS", 0)
    assert highlighting.syntax_of([source]) == {source: []}
    monkeypatch.undo()
    other = ("other.py", source[1])
    assert highlighting.syntax_of([source, other]) == {
        source: [],
        other: [[[0, 3, "k"], [4, 5, "f"], [9, 13, "k"]], []],
    }


def test_a_submodule_is_shown_by_its_commits_and_words_are_marked_only_while_there_is_time(tmp_path, monkeypatch):
    root = make_repository(tmp_path / "shop")
    for number in "12":
        commit(root, {"a.txt": f"the count is {number}\n"})
        git(root, "update-index", "--add", "--cacheinfo", f"160000,{number * 40},vendor")
        git(root, "commit", "-q", "-m", "Bump")
    scratch = Git.private(root / ".git")
    files = files_of(SimpleNamespace(git=scratch, old="HEAD~2", new="HEAD"), lambda _: False)

    def drawn():
        return [[line.html for line in body.lines] for body in bodies_of(scratch, files, [], Place(), 1).values()]

    assert drawn()[0][1] == 'the count is <span class="w">2</span>'
    monkeypatch.setattr(diffs, "WORDS_SECONDS", 0)
    assert drawn() == [[f"the count is {n}" for n in "12"], [f"Subproject commit {n * 40}" for n in "12"]]


def test_every_line_can_be_reached_and_the_merge_counts_what_was_not_shown(server, admin):
    edits = (
        "sed -i 's/^line 50$/fifty/' a.txt; seq -f %0100g 50000 > big.txt; rm b; ln -s a.txt b; printf '++ x' > 'z\nz'"
    )
    edits += "; printf 'GIF89a\\0; rm -r ~' > run.sh; head -c 17000000 /dev/zero > huge"
    edits += "; head -c 600000 /dev/zero | tr '\\0' x > long"
    project = server.project(shell(edits), say("Done."), files={"a.txt": NUMBERS, "b": "file\n"})
    path = f"/changes/{server.admin.run(project)['session']}"

    def alone(name, **query):
        return admin.get(path, only=version_of(server, path, name), **query)

    page = alone("a.txt")
    assert lines_in(page)[2:5] == [("kept", "n49", "line 49"), ("removed", "o50", "line 50"), ("added", "n50", "fifty")]
    assert lines_in(admin.get(link_in(page, "Show 46 unchanged lines")))[0] == ("kept", "n1", "line 1")
    assert "It was a plain file, and is now a symbolic link." in alone("b").text
    assert "is binary, so it is not shown" in alone("run.sh").text
    assert "A line is cut after 500,000 characters" in alone("long").text
    assert "over the limit of 16 MiB" in alone("huge").text
    assert lines_in(admin.get(link_in(alone("big.txt"), "Show the next part")))[0][2] == f"{PART_ROWS + 1:0100}"
    assert lines_in(alone("big.txt", start=49_999)) == [("added", "n50000", f"{50_000:0100}")]
    # This one lies past the 4 MiB of the API's whole diff.
    assert lines_in(alone("z\nz")) == [("added", "n1", "++ xno newline at the end")]
    assert server.admin.get(f"{path}/file", path="z\nz")["diff"].endswith("+++ x\n\\ No newline at end of file\n")
    assert '<p id="unshown" class="caution warn toned" data-count="5">' in admin.get(path).text

    version = version_of(server, path, "z\nz")
    fields = fields_of(alone("z\nz", comment="n1").text, f"on-{version}-n1")
    assert "Odd" in admin.follow(admin.post(f"{path}/comments", text="Odd", **fields)).text
    (comment,) = server.admin.get(path)["comments"]
    assert (comment["path"], comment["line"], comment["anchor"]["text"]) == ("z\nz", 1, "++ x")
    server.admin.post(f"{path}/comments", text="Far down", path="big.txt", line=40_000)
    assert 'data-after="n40000"' in admin.get(link_in(admin.get(path), "big.txt:40000")).text


def test_a_file_that_the_rules_have_come_to_deny_shows_only_what_the_change_adds(server, admin):
    files = {
        "keys/a.txt": "SECRET one\nSECRET two\nSECRET three\n",
        "keys/a.png": picture(),
        "new.png": picture((9, 9)),
    }
    project = server.project(
        shell("sed -i 's/.*two/mine/' keys/a.txt; cp new.png keys/a.png"), say("Done."), files=files
    )
    path = f"/changes/{server.admin.run(project)['session']}"
    text, image = (version_of(server, path, name) for name in ("keys/a.txt", "keys/a.png"))
    server.admin.post(f"{path}/comments", text="Early", path="keys/a.txt", line=1)
    assert "SECRET" in admin.get(path).text
    assert admin.get(f"{path}/files/{image}/image", side="old").content == picture()

    manifest = json.loads(project.read("tackroom.yaml"))
    manifest["agents"]["coder"]["permissions"] = {"deny": ["read(keys/**)"]}
    project.push({"tackroom.yaml": json.dumps(manifest)})
    server.admin.post(f"{path}/comments", text="Late", path="keys/a.txt", line=2, side="old")
    page = admin.get(path)
    opened = admin.get(f"{path}/files/{text}", open_end=9, comment="n1")
    assert lines_in(page) == lines_in(opened) == [("added", "n2", "mine")]
    change = server.admin.get(path)
    answers = [page.text, opened.text, json.dumps([change, server.admin.get(f"{path}/file", path="keys/a.txt")])]
    assert ["SECRET" in answer for answer in answers] == [False] * 3
    assert (change["withheld"], change["diff_is_whole"]) == (["keys/a.png", "keys/a.txt"], False)
    assert 'data-count="2">This page does not show' in page.text
    assert admin.get(f"{path}/files/{image}/image", side="old").status_code == 404
    assert admin.get(f"{path}/files/{text}/why", why="o2").status_code == 404

    renamed = manifest | {"agents": {"writer": manifest["agents"]["coder"]}, "default_agent": "writer"}
    for later, cause in ((json.dumps(renamed), "The rules deny"), ("agents: [", "The manifest on main is broken")):
        project.push({"tackroom.yaml": later})
        for answer in (admin.get(path).text, json.dumps(server.admin.get(path))):
            assert ("SECRET" in answer, cause in answer) == (False, True)


def test_a_files_diff_has_nothing_of_a_directory_in_its_place_and_a_folder_is_listed_once(server, admin):
    edits = "rm -r a; echo file > a; mkdir -p b/c; touch b/a b/c/a b/d c"
    project = server.project(shell(edits), say("Done."), files={"a/inner": "gone\n"})
    path = f"/changes/{server.admin.run(project)['session']}"
    for name in ("a", "a/inner"):
        assert re.findall("diff --git a/(\\S+)", server.admin.get(f"{path}/file", path=name)["diff"]) == [name]
    assert re.findall('data-name="(.*?)"', admin.get(path).text) == ["a", "c", "a/inner", "b/a", "b/d", "b/c/a"]


def test_the_agent_is_told_where_a_commented_line_is_after_the_update(server, admin):
    script = shell("sed -i 's/^line 50$/fifty/' a.txt"), say("Done."), shell("sed -i /fifty/d a.txt"), say("**Gone**")
    project = server.project(*script, files={"a.txt": NUMBERS})
    session = server.admin.run(project)["session"]
    path = f"/changes/{session}"
    server.admin.post(f"{path}/comments", text="Drop `it`", path="a.txt", line=50)
    server.admin.post(f"{path}/comments", text="Why?", path="a.txt", line=90)
    project.push({"a.txt": "one\ntwo\n" + NUMBERS.replace("line 90\n", "")})
    server.admin.post(f"{path}/revise")
    server.admin.at_rest(session)
    told = html.unescape(admin.get(f"/sessions/{session}").text)
    assert "- a.txt:52: Drop `it`" in told and "- a.txt:90 `line 90`: Why?" in told

    server.admin.post(f"{path}/comments", text="Good", path="a.txt", line=52, side="old", since=1)
    page = admin.get(path).text
    comments = re.findall('<article id="comment.*?</article>', page, re.DOTALL)
    assert ["outdated" in each for each in comments] == [True, True, False]
    assert "Drop <code>it</code>" in comments[0] and "<strong>Gone</strong>" in page


def test_a_form_from_an_older_page_does_nothing(server, admin):
    script = shell("echo 1 > a.txt"), say("Done."), shell("echo 2 > a.txt"), say("Again.")
    project = server.project(*script)
    session = server.admin.run(project)["session"]
    path = f"/changes/{session}"
    project.push({"other.txt": "moved\n"})
    version = version_of(server, path, "a.txt")
    first = admin.get(path, only=version, comment="n1").text
    colleague = server.person(("merger", project.name))

    def refusal(action, form, page=first):
        answer = admin.post(f"{path}/{action}", text="Mine", **fields_of(page, form))
        assert answer.status_code == 409, action
        return alert_in(answer)

    colleague.post(f"{path}/comments", text="Theirs")
    assert "has changed since your page showed it" in refusal("revise", "on-whole")
    colleague.post(f"{path}/reject", reason="Too soon")
    rejected = admin.get(path).text
    colleague.post(f"{path}/reopen")
    # The commit is the same, and yet nobody who pressed these knew of the rejection.
    for action, form in {"merge": "merge", "reject": "reject", "update": "update", "push": "merge"}.items():
        assert "has changed since your page showed it" in refusal(action, form)
    colleague.post(f"{path}/reject", reason="Still too soon")
    assert "has changed since your page showed it" in refusal("reopen", "reopen", rejected)
    assert re.search(r'id="decided".*Rejected <time.*UTC.*Still too soon', admin.get(path).text, re.DOTALL)

    colleague.post(f"{path}/revise")
    colleague.at_rest(session)
    for action, form in {"comments": f"on-{version}-n1", "viewed": f"viewed-{version}"}.items():
        assert "That file's diff has changed" in refusal(action, form)
    assert "not the one that you reviewed" in refusal("comments", "on-whole")
    assert admin.get(f"{path}/files/{version}").status_code == 409
    steps = [step["action"] for step in server.admin.get(path)["history"] if step["by"] != colleague.principal]
    assert steps == ["delivered", "delivered"]


def test_a_line_that_was_moved_or_whose_file_the_target_has_renamed_still_leads_to_its_call(server):
    moved = "a_line_that_is_long_enough_for_blame_to_follow_it_when_it_moves = 1"
    edits = f"sed -i '/{moved}/d' a.txt; echo '{moved}' >> a.txt", "sed -i '/^line 7$/d; s/^line 9$/nine/' b.txt"
    files = {"a.txt": f"{moved}\n{NUMBERS.upper()}", "b.txt": NUMBERS}
    project = server.project(*map(shell, edits), say("Done."), files=files)
    path = f"/changes/{server.admin.run(project)['session']}/why"
    git(project.clone, "mv", "b.txt", "c.txt")
    project.push({"other.txt": "moved\n"})

    def steps(name, side, line):
        return [each["step"] for each in server.admin.get(path, path=name, side=side, line=line)["calls"]]

    assert [steps("a.txt", "old", 1), steps("a.txt", "new", 101)] == [[1], [1]]
    assert [steps("c.txt", "old", 7), steps("c.txt", "new", 8), steps("c.txt", "new", 1)] == [[2], [2], []]


def test_a_refused_push_is_explained_and_a_waiting_change_offers_no_update(server, admin):
    script = shell("echo 1 > a.txt"), say("Done."), shell("sleep 0")
    project = server.project(*script, agent={"permissions": {"ask": ["shell(sleep *)"]}})
    session = server.admin.run(project)["session"]
    hook = project.source / "hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text("#!/bin/sh\necho 'error: main is a protected branch' >&2\nexit 1\n")
    hook.chmod(0o755)
    assert alert_in(admin.submit(f"/changes/{session}", "merge")) == (
        f"{project.source} did not take the push to main, because that branch is protected. "
        'It said: "main is a protected branch" '
        "Let this account push to it, or merge by pull request."
    )
    server.admin.post(f"/sessions/{session}/messages", text="Go on")
    assert server.admin.at_rest(session)["status"] == "waiting"
    assert server.admin.get(f"/changes/{session}")["status"]["actions"] == ["revise", "reject"]


def test_an_image_that_a_subagent_read_goes_with_the_roots_change(server, admin):
    files = {"helper.json": script_text(call("read", path="logo.png"), say("Red.")), "logo.png": picture()}
    script = call("delegate", agent="helper", task="Look"), shell("touch a.txt"), say("![The logo](logo.png)")
    team = {"agents": {"helper": {"model": "scripted:helper.json"}}}
    project = server.project(*script, agent={"harness": {"subagents": ["helper"]}}, top=team, files=files)
    page = admin.get(f"/changes/{server.admin.run(project)['session']}")
    source = re.search(r'<img src="([^"]*)" alt="The logo"', page.text)[1]
    assert admin.get(source).content == picture()
