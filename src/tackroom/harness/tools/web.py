"""The `fetch` tool, which gets a web page through the sandbox's proxy."""

import re
from typing import Annotated, Any

from pydantic import Field

from tackroom.core.model import head_of
from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.tools.base import BuiltIn, Unable, room_in
from tackroom.harness.tools.encoding import REPLACEMENT

# Turning HTML into Markdown holds up the event loop, so no more than this is turned.
_HTML_CHARACTERS = 500_000


async def fetch(context: CallContext, url: str, offset: Annotated[int, Field(ge=0)] = 0) -> ToolResult:
    """Get a web page or another text by its http or https address. HTML comes as Markdown.

    Args:
        offset: The first character to show.
    """
    assert context.fetch, "an agent gets this tool only together with a proxy"
    if not url.lower().startswith(("http://", "https://")):
        raise Unable("The address must start with http:// or https://.")
    if "@" in re.split("[/?#]", url)[2]:
        raise Unable("The address cannot hold a user name or a password. Use a shell command.")
    try:
        page = await context.fetch(url)
    except (LookupError, OSError, ValueError) as error:
        raise Unable(f"The page could not be read: {str(error) or 'it took too long'}.") from None
    if "\0" in page.text[:8000]:
        raise Unable(f"{page.url} is {page.content_type}, not text. Download it with a shell command.")
    text = page.text
    complete = page.complete
    if "html" in page.content_type:
        text = _markdown(page.text[:_HTML_CHARACTERS])
        complete = complete and len(page.text) <= _HTML_CHARACTERS
    shown = head_of(text[offset:], room_in(context))
    lines = [f"[{page.status} {page.url}]", shown.rstrip("\n")]
    if REPLACEMENT in shown:
        lines.append(f"[{REPLACEMENT} may stand for bytes that were not decoded. A shell command can download them.]")
    if offset + len(shown) < len(text):
        lines.append(f"[{len(text) - offset - len(shown)} more characters. Go on with offset={offset + len(shown)}.]")
    elif not complete:
        lines.append("[The rest is too large to fetch. Download it with a shell command.]")
    return ToolResult("\n".join(lines), failed=page.status >= 400)


def _markdown(html: str) -> str:
    from markdownify import MarkdownConverter

    class PageConverter(MarkdownConverter):
        """A converter from HTML to Markdown that leaves out images' addresses."""

        def convert_img(self, element: Any, *_: object, **__: object) -> str:
            """Keep only an image's description, since its address may be megabytes of data."""
            description = element.get("alt", "").strip()
            return f"[image: {description}]" if description else "[image]"

    return re.sub(r"\n{3,}", "\n\n", PageConverter(heading_style="ATX").convert(html)).strip()


FETCH = BuiltIn(fetch, "none")
