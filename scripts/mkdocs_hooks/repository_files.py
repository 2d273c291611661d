"""A MkDocs hook that publishes the files outside docs/ that the manual links to.

Every link is written as a relative path in the repository, so it works on a git forge. Here each target outside docs/
becomes a page under `repository/`, and the link is pointed at that page. A directory stands for its README.md, and a
file that is not Markdown is shown as code. A link to a missing file is left as it is, so the strict build reports it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
# The path of a relative link, without its anchor.
LINK_PATH = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")

# The file in the repository behind each Markdown page, by the page's path in the site.
_sources: dict[str, Path] = {}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a page for each linked file, and for each file that those link to."""
    _sources.clear()
    _sources.update({page.src_uri: DOCS / page.src_uri for page in files.documentation_pages()})
    unread = list(_sources.values())
    while unread:
        source = unread.pop()
        for link in LINK_PATH.findall(source.read_text()):
            target = _target(source, link)
            if target is None or files.get_file_from_path(_site_path(target)):
                continue
            path = _site_path(target)
            files.append(File.generated(config, path, content=_content(target), inclusion=InclusionLevel.NOT_IN_NAV))
            if target.suffix == ".md":
                _sources[path] = target
                unread.append(target)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point each link at its target's place in the site."""
    source = _sources.get(page.file.src_uri)
    if source is None:
        page.meta["search"] = {"exclude": True}
        return markdown

    def site_link(match: re.Match[str]) -> str:
        target = _target(source, match[0])
        if target is None:
            return match[0]
        return os.path.relpath(_site_path(target), Path(page.file.src_uri).parent)

    return LINK_PATH.sub(site_link, markdown)


def _target(source: Path, link: str) -> Path | None:
    target = (source.parent / link).resolve()
    if target.is_dir():
        target /= "README.md"
    if target.is_file() and target.is_relative_to(ROOT):
        return target
    return None


def _site_path(file: Path) -> str:
    if file.is_relative_to(DOCS):
        return file.relative_to(DOCS).as_posix()
    return f"repository/{file.relative_to(ROOT).as_posix().removesuffix('.md')}.md"


def _content(file: Path) -> str:
    if file.suffix == ".md":
        return file.read_text()
    return f"# `{file.relative_to(ROOT)}`\n\n````{file.suffix.lstrip('.')}\n{file.read_text()}````\n"
