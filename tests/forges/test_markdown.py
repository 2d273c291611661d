"""Text that is posted to a forge does nothing there, and text that comes from one holds nothing hidden."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from tackroom.forges.markdown import (
    inert_block,
    inert_code,
    inert_markdown,
    inert_title,
    shortened,
    without_hidden_text,
)
from tests.support.command import eventually

JOINER = "\u2060"
PAGE = MarkdownIt("commonmark").enable(["table", "strikethrough"])
ORDINARY = """\
## What changed

The total is now **rounded** once, in `Cart.total_price` (a < b, 4->8, `int | None`).
It was *wrong* in cart_total, see <https://example.com/docs/rounding?v=2#half-even>.

- [x] One
  - Nested
- Two

3. Third

   ```python
   @property
   def total(self): ...
   /usr/bin/env
   ```

> Quoted
>
> twice

| File | Lines |
| --- | --- |
| `a.py` | 3 |"""


def seen(markdown):
    return markdown.replace(JOINER, "")


def test_ordinary_markdown_comes_out_as_it_went_in_and_its_code_can_be_copied():
    written = inert_markdown(ORDINARY)
    assert seen(written) == ORDINARY
    assert JOINER not in written.partition("```")[2]
    assert inert_markdown("\ufeff" + ORDINARY.replace("\n", "\r\n")) == inert_markdown(written) == written


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Ask @all, &#64;bob and @acme/team.", "Ask @·all, @·bob and @·acme/team."),
        ("Fixes #1, GH-2, !3 and a/b#4", "Addresses #·1, GH-·2, !·3 and a/b#·4"),
        ("`closes #1` [skip ci]", "`addresses #·1` (skip ci)"),
        ("Done.\n/merge\n\n    /lgtm", "Done.\n·/merge\n\n```\n·/lgtm\n```"),
        ("<!-- mark --> <img src=x>", "&lt;·!-- mark --> &lt;img src=x>"),
        ("![A *chart*](https://example.com/?secret)", "A *chart*"),
        ("[Docs][1]\n\n[1]: https://example.com/a 'title'", "Docs (<https://example.com/a>)"),
        ("[a](https://example.com@example.org) [b](src/b.py)", "a (`https://example.com@example.org`) b (`src/b.py`)"),
        ("See https://example.com/a/b/-/issues/7.", "See `https://example.com/a/b/-/issues/·7`."),
        ("```suggestion:-0+0\nx = 1", "```\nx = 1\n```"),
        ("~~~mermaid\n```\n~~~", "````\n```\n````"),
        ("\x1b[31mRed\u202e", "Red"),
    ],
)
def test_what_would_act_stays_readable(text, written):
    assert inert_markdown(text).replace(JOINER, "·") == written


def test_a_title_is_one_line_and_a_span_shows_the_same_in_a_table_and_outside():
    assert inert_title(" /close\n fixes #1 for @bob ").replace(JOINER, "·") == "·/close addresses #·1 for @·bob"
    span = inert_code("`a`|b\\|\n@c")
    shown = "<code>`a`</code>|<code>b\\</code>|<code> @c</code>"
    assert shown in PAGE.render(span)
    assert f"<th>{shown}</th>" in PAGE.render(f"| {span} |\n| --- |")


def test_what_is_shortened_says_so_and_closes_its_fence():
    block = inert_block("word " * 100)
    assert shortened(block, len(block)) == block
    assert shortened(block, 50) == "```\nword word word\n```\n\n*(Shortened to fit.)*"
    assert shortened("Use `a @bob c` " + "x" * 99, 43) == "Use\n\n*(Shortened to fit.)*"
    assert shortened("語" * 99, 35) == "語語語語\n\n*(Shortened to fit.)*"


PIECES = [
    *("\n", "\n", "\n\n", "\r", " ", " ", "    ", "\t", "\\", "`", "``", "```", "`" * 90, "~~~", "*", "**", "_"),
    *("|", "$", "- ", "1. ", "> ", ">>>", "# ", "---", "===", "\n|-|-|\n", "[", "]", "(", ")", "![", "](", "]: "),
    *("[[", "[^", "<", ">", "@", "@rita", "&#64;", "&#35;", "&#10;", "&#32;", "&", "amp;", "\u200b", "\u00a0"),
    *("rita", "#", "#1", "1", "!1", "\u00e9", "fixes ", "/", "/close", "/close/x", "<!--", "-->", "<img src=x>"),
    *("suggestion", "[skip ci]", "->8", "www.", ":", "https://example.com/", "a/b/issues/1"),
    *("[a](https://example.com/x)", "![a](x.png)", "<https://example.com/y>"),
]
ACTS_IN_RAW_TEXT = re.compile(r"<!--|[#!]\d+\b|/issues/\d|\[skip ci\]|^\s*/close(\s|$)", re.MULTILINE | re.ASCII)


def texts(seed, count):
    chance = random.Random(seed)
    return ["".join(chance.choices(PIECES, k=chance.randint(1, 30))) for _ in range(count)]


def faults(markdown):
    """What would act, by a parser that has HTML, when more is posted after it."""
    found = [match[0] for match in ACTS_IN_RAW_TEXT.finditer(markdown)]
    environment = {}
    tokens = PAGE.parse(f"{markdown}\n\nThe end", environment)
    found += environment.get("references", ())
    if (tokens[-2].content, tokens[-2].level) != ("The end", 1):
        found.append("swallows what follows")
    for token in (each for block in tokens for each in (block, *(block.children or ()))):
        if token.type in ("html_block", "html_inline", "image") or "suggestion" in token.info:
            found.append(token.type)
        if token.type == "link_open" and token.markup != "autolink":
            found.append("a link")
        if token.type == "text":
            found += re.findall(r"@\w|\[\[", token.content)
    return found


def test_no_text_acts_however_it_is_posted_or_cut():
    chance = random.Random(1)
    for text in texts(1, 1200):
        written = inert_markdown(text)
        span = inert_code(text)
        for posted in (written, inert_block(text), f"- {span}", f"| a | b |\n|-|-|\n| {span} | c |"):
            assert faults(posted) == [], (text, posted)
        whole = f"{written}\n\n{inert_block(text)}"
        cut = shortened(whole, most := chance.randrange(len(whole)))
        assert (faults(cut), len(cut) <= most) == ([], True), (text, cut)
        assert not re.search(rf"\n|@\w|{ACTS_IN_RAW_TEXT.pattern}", inert_title(text), re.ASCII), text


def test_on_gitea_it_notifies_nobody_and_neither_refers_to_an_issue_nor_closes_it_in_a_squash(gitea):
    repository = gitea.new_repository({"a.py": "1\n"})
    issue = repository.open_issue("It is slow")
    address = f"{repository.url}/issues/{issue}"
    text = (
        f"Fixes #1 for @rita and &#64;rita, **@rita**. Closes {address}, [this]({address}) and {repository.path}#1.\n\n"
        f"`closes #1 ` ![a](https://example.com/a.png) [[b.png]] <img src=x> <!-- hidden -->\n\n"
        f"```\nresolves #1\n{address}"
    )
    posted = "\n\n".join([*map(inert_markdown, [text, *texts(2, 150)]), inert_block(text), inert_code(text)])
    repository.commit("inert", {"a.py": "2\n"})
    pull = repository.open_pull("inert", title := inert_title(text[:60]), posted, by=gitea.bot)
    repository.comment(pull, posted, by=gitea.bot)
    repository.merge(pull, "squash", title=title, message=posted)
    page = gitea.request(gitea.bot, "POST", "/markdown", {"Text": posted, "Mode": "comment", "Context": repository.url})
    assert "hidden --&gt;" in page.text
    assert re.findall(rf'<img|ref-issue|href="({gitea.url})?/rita"', page.text) == []

    # The same words do act when they are posted as they are. By then Gitea has dealt with all that came before.
    other = repository.open_issue("It is wrong")
    live = text.replace("#1", f"#{other}").replace(address, f"{repository.url}/issues/{other}")
    repository.commit("live", {"a.py": "3\n"})
    control = repository.open_pull("live", "Live", live, by=gitea.bot)
    repository.merge(control, "squash", message=live)
    eventually(lambda: "commit_ref" in [event["type"] for event in repository.timeline(other)], "the reference")
    assert eventually(lambda: gitea.notifications(gitea.reader, repository), "the mention") == [control]
    assert (repository.issue(other)["state"], repository.issue(issue)["state"]) == ("closed", "open")
    assert repository.timeline(issue) == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (ORDINARY, ORDINARY),
        ("a <!-- x --> b\r\n\r\n<!--\nx\n\n```\nx\n-->\nc", "a  b\n\n\nc"),
        (
            "`<!-- a -->`\n\n```html x\n<!-- b -->\n```\n\n    <!-- c -->",
            "`<!-- a -->`\n\n```html\n<!-- b -->\n```\n\n    <!-- c -->",
        ),
        ("\\`<!-- x -->\\` \\<!-- a -->", "\\`\\` \\<!-- a -->"),
        ("`\n\n<!-- x -->\n\n`", "`\n\n\n\n`"),
        ("<div>`<!-- x -->`</div>", "<div>``</div>"),
        ("- ```\n  a\n\nb <!-- x -->", "- ```\n  a\n\nb "),
        ("a <!-- b\n\nc", "a <!-- b\n\nc"),
        ("a\n\n<div><!-- x\n\nx", "a\n\n<div>"),
        ("a <?x?> <![CDATA[x]]> <!X x> <!--> b", "a     b"),
        ("a\u200b\U000e0078&#xE0078;\ufe00\ufe01\ufe02 ❤️\u200d🔥 &amp;", "a ❤️\u200d🔥 &amp;"),
        ("[//]: # (x)\n[A]: /a 'x'\n[a]: /x\n[b]:\n  /x\n  'x'\nSee [a].", "[A]: /a\nSee [a]."),
        ("> [x]: <x x>\n\nText\n[a]: b", "\nText\n[a]: b"),
        ("a[^1]\n\n[^1]: A note\n[^2]: x x\nx", "a[^1]\n\n[^1]: A note"),
        (
            "![x](a.png) [a](b 'x') <img alt='x' src=a.png> List<String>",
            "![](a.png) [a](b) <img src=a.png> List<String>",
        ),
        ("> " * 30 + "a <!-- x -->", "> " * 30 + "a "),
    ],
)
def test_what_the_page_does_not_show_is_dropped(text, shown):
    assert without_hidden_text(text) == shown


def test_a_comment_is_dropped_wherever_the_page_hides_it_and_stays_wherever_it_is_code():
    chance = random.Random(3)
    pieces = ["\n", "\n\n", " ", "    ", "`", "``", "```", "~~~", "\\", "- ", "> ", "# ", "a", "<div>", "<b>", "*"]
    for _ in range(2000):
        before, after = ("".join(chance.choices(pieces, k=chance.randint(0, 8))) for _ in "ab")
        text = f"{before}<!-- secret -->{after}"
        is_shown = "&lt;!-- secret" in re.sub(r"<code class=[^>]*>", "", PAGE.render(text))
        assert ("secret" in without_hidden_text(text)) == is_shown, text


@pytest.mark.parametrize("piece", ["a <!--", "<a b=' <a c=' ", "](a (", "> # a\nb\n"])
def test_text_that_would_make_a_search_start_again_and_again_is_read_to_its_end(piece):
    """At quadratic cost, the last would run into the limit on a test's time."""
    text = piece * (2**17 // len(piece))
    assert without_hidden_text(f"{text}\n\nThe end<!-- x -->").endswith("\n\nThe end")
