from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom.retrieval.knowledge.chunking import LONGEST, cut

LINES = st.lists(st.sampled_from(["", " ", "# Title", "```", "a\x0cb", "word " * 50, "x" * 1200, "long line " * 300]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(LINES, st.sampled_from(["\n", "\r\n"]))
def test_passages_hold_all_the_text_once_and_cite_the_lines_that_it_is_on(lines, ending):
    pieces = list(cut("a.md", ending.join(lines)))
    assert "".join("".join(piece.text for piece in pieces).split()) == "".join("".join(lines).split())
    for piece in pieces:
        assert len(piece.text) <= LONGEST and piece.text in "\n".join(lines[piece.first_line - 1 : piece.last_line])
        assert piece.text.count("\n") == piece.last_line - piece.first_line


def test_markdown_is_cut_at_headings_but_not_at_comments_in_code():
    body = "words " * 40
    text = f"# Shop\n{body}\n\n## Refunds\n{body}\n```sh\n# comment\n```\n## Hours\nNine to five.\n"
    found = [(piece.first_line, piece.last_line, piece.headings) for piece in cut("a.MD", text)]
    assert found == [(1, 2, "Shop"), (4, 8, "Shop / Refunds"), (9, 10, "Shop / Hours")]
