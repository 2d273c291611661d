"""Which structured format a file has, by its name or its first line."""

import posixpath
import re
from fnmatch import fnmatchcase
from typing import Literal

Format = Literal[
    "python",
    "shell",
    "json",
    "jsonc",
    "jsonl",
    "notebook",
    "toml",
    "yaml",
    "rc",
    "xml",
    "python-ini",
    "ini",
    "csv",
    "tsv",
]

# Patterns for the end of a path, in lower case. The first format that has a match is taken.
_NAMES: dict[Format, str] = {
    "jsonc": """*.jsonc *.code-workspace *.code-snippets tsconfig*.json jsconfig*.json .vscode/*.json devcontainer.json
        .devcontainer.json .eslintrc.json .babelrc.json appsettings*.json launchsettings.json deno.json turbo.json
        tslint.json typedoc.json pyrightconfig.json .jshintrc .swcrc bun.lock""",
    "json": """*.json *.geojson *.topojson *.jsonld *.webmanifest *.har *.avsc *.gltf *.sarif *.tfstate *.js.map
        *.css.map composer.lock pipfile.lock flake.lock deno.lock package.resolved .bowerrc .firebaserc .nycrc""",
    "jsonl": "*.jsonl *.ndjson",
    "notebook": "*.ipynb",
    "python": "*.py *.pyi *.pyw",
    "shell": "*.sh *.bash .bashrc .bash_profile .profile .envrc",
    "toml": "*.toml pipfile cargo.lock poetry.lock uv.lock pdm.lock",
    "yaml": """*.yaml *.yml *.cff pubspec.lock podfile.lock chart.lock pixi.lock .clang-format .clang-tidy .clangd
        .yamllint .condarc .gemrc""",
    "rc": ".eslintrc .prettierrc .stylelintrc .babelrc .releaserc .lintstagedrc .commitlintrc .postcssrc",
    "xml": """*.xml *.svg *.pom *.csproj *.fsproj *.vbproj *.vcxproj *.props *.targets *.nuspec *.resx *.xaml *.xsd
        *.xsl *.xslt *.wsdl *.xhtml *.xlf *.xliff *.rss *.atom *.kml *.gpx *.storyboard *.xib *.entitlements info.plist
        app.config web.config nuget.config packages.config""",
    "python-ini": "setup.cfg tox.ini pytest.ini mypy.ini alembic.ini .flake8 .pylintrc pylintrc .coveragerc .isort.cfg",
    "ini": "*.ini *.cfg",
    "csv": "*.csv",
    "tsv": "*.tsv",
}
_INTERPRETER = re.compile(rb"#!\s*(?:\S*/)?(?:env\s+(?:-\S+\s+)*)?([a-z]+)")
_INTERPRETERS: dict[bytes, Format] = {b"sh": "shell", b"bash": "shell", b"dash": "shell", b"python": "python"}


def format_of(path: str, data: bytes) -> Format | None:
    named = _by_name("/" + posixpath.normpath(path).lower())
    first_line = _INTERPRETER.match(data[:200])
    # A script runs by its first line: `build.sh` may be for zsh, whose syntax bash does not know.
    if first_line and named in (None, "shell"):
        return _INTERPRETERS.get(first_line[1])
    return named


def _by_name(path: str) -> Format | None:
    for name, patterns in _NAMES.items():
        for pattern in patterns.split():
            ending = path.split("/")[-1 - pattern.count("/") :]
            if fnmatchcase("/".join(ending), pattern):
                return name
    return None
