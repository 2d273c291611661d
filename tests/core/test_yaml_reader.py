import re
from pathlib import Path

import pytest
from ruamel.yaml.error import YAMLError

import tackroom
from tackroom.core.errors import UsageError
from tackroom.core.util.yaml_reader import check_yaml_syntax, parse_yaml
from tests.support import command
from tests.support.repos import make_repository


def nested(first, repeated, levels=12):
    """One flow mapping, each of whose values is `repeated` around ten aliases of the value before."""
    entries = [f"k0: &a0 {first}"]
    for level in range(levels):
        aliases = ", ".join([f"*a{level}"] * 10)
        entries.append(f"k{level + 1}: &a{level + 1} {repeated % aliases}")
    return "{" + ", ".join(entries) + "}"


LISTS = nested("x", "[%s]")


@pytest.mark.parametrize("with_lines", [True, False])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LISTS, "more than 200,000 values"),
        (nested("{a: 1}", "{<<: [%s]}"), "more than 200,000 values"),
        (nested("x" * 10_000, "[%s]", levels=4), "more than 16 MiB of text"),
        ("a: &a [*a]", "an alias of itself"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)), "more than 100 deep"),
        ("[" * 500, "more than 40 deep"),
        ("a: !!bool perhaps", "YAML cannot read"),
    ],
    ids=["lists", "merges", "text", "cycle", "chain", "brackets", "tag"],
)
def test_a_document_that_stands_for_too_much_is_refused(text, cause, with_lines):
    with pytest.raises(UsageError, match=f"^file.*{cause}"):
        parse_yaml(text, "file", with_lines=with_lines)


@pytest.mark.parametrize("with_lines", [True, False])
def test_ordinary_anchors_and_merges_work(with_lines):
    document = parse_yaml("a: &a {x: 1, y: [2]}\nb: *a\nc: {<<: *a, x: 3}", "file", with_lines=with_lines)
    assert document == {"a": {"x": 1, "y": [2]}, "b": {"x": 1, "y": [2]}, "c": {"x": 3, "y": [2]}}


def test_a_check_of_syntax_follows_no_alias_and_takes_any_tags_and_documents():
    fine = f"a: !Ref b\n---\n{LISTS}\n".encode()
    check_yaml_syntax(fine)
    with pytest.raises(YAMLError, match="line 5"):
        check_yaml_syntax(fine + b"---\na: b: c\n")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("tackroom.yaml", "version: 1\nagents: {a: {contract: {output: %s}}}", ["validate"]),
        ("tackroom.yaml", "version: 1\nagents: {a: {contract: {output: %s}}}", ["run", "Go", "--model", "local"]),
        ("script.yaml", "- {call: read, arguments: %s}", ["run", "Go", "--model", "scripted:script.yaml"]),
        ("cases.yaml", "x-shared: %s", ["eval", "cases.yaml"]),
    ],
)
def test_each_command_refuses_nested_aliases(tmp_path, name, text, words):
    project = make_repository(tmp_path / "project", {name: text % LISTS})
    done = command.tackroom(project, *words)
    assert done.code != 0
    assert re.search(rf"{name}:\d: the file is too large", done.out + done.err)


def test_no_other_module_reads_yaml():
    root = Path(tackroom.__file__).parent
    users = {str(path.relative_to(root)) for path in root.rglob("*.py") if "YAML(" in path.read_text()}
    # That one only writes YAML.
    assert users - {"evals/cases/recording.py"} == {"core/util/yaml_reader.py"}
