"""Syntax checks after a write, which warn the model at once that it broke a file. Files are parsed, never run.

A false alarm sends the model off to fix what is right. So there is no warning for a template, or a file that did not
parse before, which may be in a dialect that the parser does not know.
"""

import posixpath
import re
import shlex
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.core.sandbox import SandboxHandle, SandboxRefusal
from tackroom.harness.tools import parsers
from tackroom.harness.tools.parsers import SyntaxNotChecked

FileFormat = Literal[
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
_NAMES: dict[FileFormat, str] = {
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
_INTERPRETERS: dict[bytes, FileFormat] = {b"sh": "shell", b"bash": "shell", b"dash": "shell", b"python": "python"}
# Parsing holds up the event loop, so each parser gets only as much as it reads quickly.
_FAST = 2 * 2**20
_SLOW = 256 * 1024
_SLOWEST = 32 * 1024
_BASH_SECONDS = 10

# Of Jinja, Go, Mustache and ERB: a line that steers the template, and a place for a value, as envsubst has it too.
_DIRECTIVE = re.compile(rb"^[ \t]*(?:\{%|<%|\{\{[-#/]|\{\{ *(?:if|range|with|define|include|template)\b)", re.MULTILINE)
_PLACEHOLDER = re.compile(rb"(?<!\$)\{\{[- ]*+[\w.$][^{}\n]*+\}\}|<%=[^<%\n]*+%>|\$\{[\w.:-]++\}|@[A-Z][A-Z0-9_]*+@")


def format_of(path: str, data: bytes) -> FileFormat | None:
    """Return a file's format, from its name or its shebang line."""
    named = _by_name("/" + posixpath.normpath(path).lower())
    first_line = _INTERPRETER.match(data[:200])
    # A script runs by its first line: `build.sh` may be for zsh, whose syntax bash does not know.
    if first_line and named in (None, "shell"):
        return _INTERPRETERS.get(first_line[1])
    return named


def _by_name(path: str) -> FileFormat | None:
    for name, patterns in _NAMES.items():
        for pattern in patterns.split():
            ending = path.split("/")[-1 - pattern.count("/") :]
            if fnmatchcase("/".join(ending), pattern):
                return name
    return None


def _parse_yaml(data: bytes) -> None:
    from tackroom.core.util.yaml_reader import check_yaml_syntax

    if not check_yaml_syntax(data):
        raise SyntaxNotChecked("it is nested too deeply")


def _parse_rc(data: bytes) -> None:
    """Parse a file with no suffix, in which linters and the like take either JSON or YAML."""
    try:
        parsers.parse_jsonc(data)
    except ValueError:
        _parse_yaml(data)


@frozen
class _Syntax:
    """How one format is checked."""

    name: str
    # Raises for a broken file. It is None for shell, which the sandbox's own bash checks.
    parse: Callable[[bytes], object] | None
    max_bytes: int


_SYNTAXES: dict[FileFormat, _Syntax] = {
    "python": _Syntax("a Python", parsers.parse_python, _SLOW),
    "shell": _Syntax("a shell", None, _SLOW),
    "json": _Syntax("a JSON", parsers.parse_json, _FAST),
    "jsonc": _Syntax("a JSON", parsers.parse_jsonc, _FAST),
    "jsonl": _Syntax("a JSON Lines", parsers.parse_json_lines, _FAST),
    "notebook": _Syntax("a notebook", parsers.parse_notebook, _FAST),
    "toml": _Syntax("a TOML", parsers.parse_toml, _SLOW),
    "yaml": _Syntax("a YAML", _parse_yaml, _SLOW),
    "rc": _Syntax("a JSON or YAML", _parse_rc, _SLOW),
    "xml": _Syntax("an XML", parsers.parse_xml, _FAST),
    "python-ini": _Syntax("an INI", parsers.parse_python_ini, _SLOWEST),
    "ini": _Syntax("an INI", parsers.parse_ini, _SLOWEST),
    "csv": _Syntax("a CSV", parsers.parse_csv, _FAST),
    "tsv": _Syntax("a TSV", parsers.parse_tsv, _FAST),
}


async def syntax_warning(sandbox: SandboxHandle, path: str, before: bytes | None, after: bytes) -> str:
    """Return the line to add to the result of the call that changed `before` to `after`, or ""."""
    kind = format_of(path, after)
    # Programs keep all manner of things under .ini and .cfg, so only an earlier version can show that this is INI.
    if kind is None or (kind == "ini" and not before):
        return ""
    # Many programs allow comments in a .json file, and one that has them is taken to be for such a program.
    if kind == "json" and parsers.has_comments((before or after)[:_FAST]):
        kind = "jsonc"
    syntax = _SYNTAXES[kind]
    try:
        problem = await _problem(sandbox, syntax, after)
        if problem is None or await _is_template(sandbox, kind, after):
            return ""
        if before and await _problem(sandbox, syntax, before) and not await _parses_when_filled(sandbox, kind, before):
            return ""
    except SyntaxNotChecked as reason:
        return f"\nIts syntax was not checked, as {reason}."
    if kind == "python":
        problem += f". That is by the grammar of Python {sys.version_info.major}.{sys.version_info.minor}"
    return f"\nWarning: {path} now has {syntax.name} syntax error: {problem}"


async def _is_template(sandbox: SandboxHandle, kind: FileFormat, data: bytes) -> bool:
    return bool(_DIRECTIVE.search(data)) or await _parses_when_filled(sandbox, kind, data)


async def _parses_when_filled(sandbox: SandboxHandle, kind: FileFormat, data: bytes) -> bool:
    """Return whether a file has placeholders, and parses with a value in each."""
    # In shell, ${NAME} is the language itself.
    if kind == "shell":
        return False
    value = b"name" if kind == "python" else b"0"
    filled, count = _PLACEHOLDER.subn(value, data)
    return count > 0 and await _problem(sandbox, _SYNTAXES[kind], filled) is None


async def _problem(sandbox: SandboxHandle, syntax: _Syntax, data: bytes) -> str | None:
    if len(data) > syntax.max_bytes:
        raise SyntaxNotChecked(f"it is over {syntax.max_bytes // 1024:,} KiB")
    if syntax.parse is None:
        return await _shell_problem(sandbox, data)
    try:
        syntax.parse(data)
    except SyntaxNotChecked:
        raise
    except (RecursionError, MemoryError):
        raise SyntaxNotChecked("it is nested too deeply") from None
    except Exception as error:  # What a parser raises for a broken file is of no one type.
        return _one_line(str(error)) or type(error).__name__
    return None


async def _shell_problem(sandbox: SandboxHandle, data: bytes) -> str | None:
    """Check a script with `bash -n`, which runs nothing. Other parsers refuse many scripts that bash takes."""
    script = shlex.quote(data.decode(errors="replace"))
    try:
        result = await sandbox.run(f"printf %s {script} | bash -n -O extglob", timeout=_BASH_SECONDS, keep=2000)
    except SandboxRefusal:
        raise SyntaxNotChecked("bash could not be started") from None
    # A here-document that is never closed draws only a warning, though it swallows the rest of the script.
    if result.exit_code == 2 or "here-document" in result.output.head:
        return _one_line(result.output.head.replace("bash: ", ""))
    if result.exit_code != 0:
        raise SyntaxNotChecked("bash did not finish reading it")
    return None


def _one_line(message: str) -> str:
    return " ".join(message.split())[:300]
