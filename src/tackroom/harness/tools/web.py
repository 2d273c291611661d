"""`fetch`."""

import re
from typing import Annotated

from pydantic import Field

from tackroom.core.sizes import head_of
from tackroom.core.tool import CallContext, ToolResult
from tackroom.harness.tools.base import BuiltIn, Unable, room_in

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
    text = _markdown(page.text[:_HTML_CHARACTERS]) if "html" in page.content_type else page.text
    shown = head_of(text[offset:], room_in(context))
    lines = [f"[{page.status} {page.url}]", shown.rstrip("\n")]
    if offset + len(shown) < len(text):
        lines.append(f"[{len(text) - offset - len(shown)} more characters. Go on with offset={offset + len(shown)}.]")
    elif not page.complete:
        lines.append("[The rest is too large to fetch. Download it with a shell command.]")
    return ToolResult("\n".join(lines), failed=page.status >= 400)


def _markdown(html: str) -> str:
    from markdownify import markdownify

    return re.sub(r"\n{3,}", "\n\n", markdownify(html, heading_style="ATX", strip=["img"])).strip()


FETCH = BuiltIn(fetch, "none")
