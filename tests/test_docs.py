"""The docs' examples run, and what they draw from the code is current."""

import ast
import json
import re
from pathlib import Path

import pytest

from tackroom import Price
from tackroom.control.policy.organisation import read_organisation
from tackroom.journal.state.calls import MOVES
from tackroom.testing import StrictServer, call, say, shell
from tests.support import reference
from tests.support.command import tackroom
from tests.support.repos import make_repository

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
LINKING = [*PAGES, *sorted(ROOT.glob("docs/reference/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


class Shop:
    def refund(self, order, amount, idempotency_key):
        return f"refunded {amount}"


def scripted_reply(request):
    messages = request.body["messages"]
    if "of this schema" in messages[0]["content"]:
        return say(json.dumps({"action": "refund", "evidence": ["7"]}))
    if messages[-1]["role"] == "user" and "Refund 250" in messages[-1]["content"]:
        return call("refund", order="7", amount=250)
    return shell("touch NOTES") if "Create a file" in messages[-1]["content"] else say("Done.")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
async def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(make_repository(tmp_path / "project", {"README": ""}))
    with StrictServer(scripted_reply) as server:
        names = {"__name__": __name__, "MODEL": server.model("chat", price=Price(1, 1)), "Shop": Shop}
        for block in blocks(page, "python"):
            if awaitable := eval(compile(block, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
                await awaitable


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml") if "version: 1" in text])
def test_each_manifest_and_policy_in_the_docs_is_valid(text, tmp_path):
    if text.startswith("# policy.yaml"):
        (tmp_path / "policy.yaml").write_text(text)
        assert read_organisation(tmp_path / "policy.yaml").policy.rules
        return
    tackroom(make_repository(tmp_path / "project", {"tackroom.yaml": text}), "validate", code=0)


def test_the_diagram_of_a_call_is_the_table_in_the_code():
    (diagram,) = blocks(ROOT / "docs/architecture.md", "mermaid")
    assert set(re.findall(r"(\w+) --> (\w+)", diagram)) == {(at, to) for at, moves in MOVES.items() for to in moves}


@pytest.mark.parametrize("page", LINKING, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_test_that_the_security_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)(?:::(\w+))?`", (ROOT / "docs/security.md").read_text())
    assert len(named) > 20
    for path, name in named:
        assert f"def {name or 'test_'}" in (ROOT / "tests" / path).read_text(), (path, name)


def test_the_reference_is_current():
    written = {page.name: page.read_text() for page in reference.FOLDER.iterdir()}
    assert written == reference.pages(), "run scripts/update-reference"


def test_every_name_in_the_reference_has_words_about_it():
    entries = re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", (reference.FOLDER / "python.md").read_text(), re.M | re.S)
    assert len(entries) > 50
    assert [name for name, text in entries if not re.sub(r"```.*?```", "", text, flags=re.S).strip()] == []


def test_every_file_that_the_pages_for_contributors_name_exists():
    named = re.findall(r"`([\w.]+/[\w./-]*)`", (ROOT / "CONTRIBUTING.md").read_text())
    named += re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 15
    assert [path for path in named if not (ROOT / path).exists() and not (ROOT / "src/tackroom" / path).exists()] == []


def test_no_page_installs_tackroom_by_its_bare_name():
    bare = re.compile(r"install ['\"]?tackroom\b(?!\S* @ )")
    assert [page.name for page in LINKING if bare.search(page.read_text())] == []
