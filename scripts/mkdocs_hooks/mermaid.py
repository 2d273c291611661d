"""A MkDocs hook that serves Mermaid from the site itself.

The theme makes each reader's browser fetch Mermaid from a third party, unless the page has already loaded it. So the
first build gets the package with npm, and the pages that have a diagram load that copy.
"""

import subprocess
import tarfile
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page
from mkdocs.utils import get_relative_url

VERSION = "11.17.2"
CACHE = Path(__file__).resolve().parents[2] / ".cache/mermaid"
SCRIPT = "assets/javascripts/mermaid.min.js"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add Mermaid's script to the site."""
    package = CACHE / f"mermaid-{VERSION}.tgz"
    if not package.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "pack", "--loglevel=error", f"mermaid@{VERSION}"], cwd=CACHE, check=True)
    with tarfile.open(package) as archive:
        script = archive.extractfile("package/dist/mermaid.min.js")
        assert script is not None
        files.append(File.generated(config, SCRIPT, content=script.read()))
    return files


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Load the script on a page that has a diagram."""
    if 'class="mermaid"' not in html:
        return html
    return f'{html}<script src="{get_relative_url(SCRIPT, page.url)}"></script>'
