"""What the model is told of a structured file that it wrote, in a real sandbox."""

from tackroom.testing import call, reply, shell

NOTEBOOK = '{"nbformat": 4, "cells": [{"cell_type": "code", "source": []}]}'

# Each file's path, a right text and a broken one.
BROKEN = [
    ("a.py", "x = 1", "x = ("),
    ("a.pyi", "def f() -> int: ...", "def f( -> int: ..."),
    ("bin/tool", "#!/usr/bin/env python3\nx = 1", "#!/usr/bin/env python3\nx = ("),
    ("a.sh", "if true; then echo ${x}; fi", "if true; then echo ${x}"),
    ("bin/run", "#!/bin/sh\ncat <<END\nx\nEND\n", "#!/bin/sh\ncat <<END\nx\n"),
    ("a.json", "{}", "{,}"),
    ("package.json", '{"a": 1}', '{"a": 1,}'),
    ("b.json", '{"a": "{{name}}"}', '{"a": "{{name}}" "b": 1}'),
    ("c.json", '// Note\n{"a": 1}', '// Note\n{"a": 1'),
    ("a.geojson", '{"x": 1}', '{"x": NaN}'),
    ("tsconfig.base.json", '{"a": 1, /* b */}', '{"a": 1 /* b */ "c": 2}'),
    ("a.jsonl", '{"a": 1}\n\n[2]\n', '{"a": 1}\n{"a":\n2}\n'),
    ("a.ipynb", NOTEBOOK, NOTEBOOK[:-1]),
    ("b.ipynb", NOTEBOOK, NOTEBOOK.replace("source", "code")),
    ("composer.lock", "{}", "{"),
    ("a.toml", "x = 1", "x ="),
    ("Cargo.lock", "[[package]]", "[[package]"),
    ("a.yml", "x: !t 1", "x: ["),
    ("ci.yml", "x: ${{ a.b }}", "x: ${{ a.b }}\n  y: 1"),
    (".prettierrc", "semi: false", '{"semi": false "tabs": true}'),
    ("pom.xml", "<a><b>${version}</b></a>", "<a><b>${version}</a>"),
    ("a.svg", "<svg>&amp;</svg>", "<svg>&</svg>"),
    ("App.csproj", "\ufeff<Project/>", "<Project>"),
    ("setup.cfg", "[a]\nx =\n  %one\n", "[a]\nx = 1\nx = 2\n"),
    ("my.ini", "[a]\nskip-networking\nx = 1\nx = 2\n", "[a]\n[b\nx = 1\n"),
    ("a.csv", 'a,b\n"1,5","two\nlines"\n\n', "a,b\n1,5,2\n"),
    ("b.csv", "Report\na;b\n1,5;2\n", 'Report\na;b\n"1;2\n'),
    ("a.tsv", 'a\tb\n"5 wide\t\n', "a\tb\n1\n"),
]

# Each is written as a new file.
RIGHT = {
    "settings.json": '{\n  // Why\n  "a": "http://example.com",\n}',
    ".vscode/tasks.json": '{"a": [1,],}',
    "config.json": '{"port": ${PORT}, "name": {{ name | tojson }}}',
    "long.json": "9" * 5000,
    "templates/app.yaml": "{{- if .Values.on }}\nkind: A\n{{- end }}\n",
    "page.xml": "{% for a in b %}\n<a/>\n{% endfor %}\n",
    "pkg.py": "import {{ cookiecutter.name }}\n",
    "haproxy.cfg": "global\n  maxconn 1\n",
    "zsh.sh": "#!/bin/zsh\nfor a (1 2) echo $a\n",
    "glob.sh": "shopt -s extglob\nrm !(keep)\ntouch ran\necho 'it'\\''s' $(touch ran)\n",
    "names.csv": "name\nAnn\n",
    "notes.txt": "{",
}


def written(play, files, contents):
    said = play(files, reply(*(call("write", path=path, content=text) for path, text in contents.items())))
    return {path: text.partition("\n")[2] for path, text in zip(contents, said, strict=True)}


def test_a_write_that_breaks_a_structured_file_is_warned_of(play):
    said = written(play, {path: good for path, good, _ in BROKEN}, {path: bad for path, _, bad in BROKEN})
    assert {path: text for path, text in said.items() if not text.startswith(f"Warning: {path} now has a")} == {}
    assert said["a.csv"].endswith("the header has 2 fields, and line 2 has 3")
    assert said["a.jsonl"].endswith("line 2 column 6")


def test_a_right_file_or_a_template_draws_no_warning_and_nothing_in_it_runs(play):
    contents = {path: good for path, good, _ in BROKEN} | RIGHT
    assert written(play, {"a": ""}, contents) == dict.fromkeys(contents, "")
    assert play.result.changed_files == sorted(contents)


def test_a_file_that_was_already_broken_draws_no_warning(play):
    files = {path: bad for path, _, bad in BROKEN}
    assert written(play, files, {path: f"{bad}\n" for path, bad in files.items()}) == dict.fromkeys(files, "")


def test_a_comment_is_an_error_in_json_that_had_none(play):
    (said,) = play({"package.json": '{"a": 1}'}, call("edit", path="package.json", old="1", new="1 /* Why */"))
    assert "Warning: package.json now has a JSON syntax error" in said


def test_a_file_that_would_take_too_much_time_or_memory_is_said_to_be_unchecked(play):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    contents = {
        "a.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e12;</a>',
        "a.toml": "a." * 5000 + "a = 1",
        "a.json": "[" * 20_000,
    }
    made = shell("yes -- '- item' | head -50000 >a.yaml; echo '- last' >>a.yaml")
    writes = [call("write", path=path, content=text) for path, text in contents.items()]
    said = play({"a": ""}, reply(made, *writes, call("edit", path="a.yaml", old="last", new="[")))
    assert [text.splitlines()[-1].removeprefix("Its syntax was not checked, as ") for text in said[1:]] == [
        "it declares entities.",
        "a line of it has over 64 dots.",
        "it is nested too deeply.",
        "it is over 256 KiB.",
    ]
