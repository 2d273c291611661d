"""A MkDocs hook that ranks the guides first in search results.

The Python reference has a heading for every name, and the examples repeat the guides' terms, so both would otherwise
come before the page that explains a term. Front matter could say the same, but a git forge would display it.
"""

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import Files
from mkdocs.structure.pages import Page

RANKED_LOWER = ("reference/python.md", "repository/")


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Lower the search weight of those pages."""
    if page.file.src_uri.startswith(RANKED_LOWER):
        page.meta.setdefault("search", {})["boost"] = 0.3
    return markdown
