import io

import pytest

from tackroom.cli.chat.markdown import MarkdownStream
from tackroom.cli.render.output import Printer

REPLY = """# Title

Some **bold** `code`, a List<T> and [a link](https://example.com/x).

1. first

2. second

```python
def f():

    return 1
```
The end."""


def shown(*pieces, end=True):
    file = io.StringIO()
    stream = MarkdownStream(Printer(file=file))
    for piece in pieces:
        stream.add(piece)
    if end:
        stream.end()
    return file.getvalue()


@pytest.mark.parametrize("pieces", [[REPLY], REPLY, REPLY.replace("\n", "\r\n")], ids=["whole", "by letter", "CRLF"])
def test_a_reply_reads_the_same_however_it_is_split(pieces):
    assert [line.rstrip() for line in shown(*pieces).split("\n") if line] == [
        "Title",
        "Some bold code, a List<T> and a link (https://example.com/x).",
        " 1 first",
        " 2 second",
        "def f():",
        "    return 1",
        "The end.",
    ]


def test_a_block_is_printed_once_the_next_has_begun():
    assert shown(*"One\ntwo.\n\nThree\nfo", end=False).strip() == "One two."


def test_nothing_that_the_model_writes_acts_on_the_terminal():
    text = shown("a\x1b[2J \x9b &#27; &#x202e; &#13;\n\n```\n\x1b]0;title\x07\n```\n\n<script>x</script>")
    assert text.replace("\n", "").isprintable() and "\\u202e" in text and "<script>x</script>" in text
