import pytest

from tackroom.server.console.markdown import markdown


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**a**\r\nb", "<p><strong>a</strong><br />\nb</p>"),
        ("# Title", '<p class="heading">Title</p>'),
        ("[safe](https://example.com) ![a](/b)", "<p>[safe](https://example.com) ![a](/b)</p>"),
        ("[unseen]: words", "<p>[unseen]: words</p>"),
        ("<script>&#x202e;\u202e", "<p>&lt;script&gt;&amp;#x202e;\\u202e</p>"),
        (">" * 30 + " deep", f'<p class="prose">{"&gt;" * 30} deep</p>'),
        ("|a|\n|-:|", "<table>\n<thead>\n<tr>\n<th>a</th>\n</tr>\n</thead>\n</table>"),
    ],
)
def test_markdown_formats_text_and_hides_none(text, html):
    assert markdown(text).strip() == html
