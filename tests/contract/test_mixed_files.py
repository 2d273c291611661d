"""Files that hold both source and tests: the change's source is kept, and the base's tests come back."""

import json
import tomllib

import pytest

from tackroom.contract.originals import inline, layouts, settings
from tackroom.contract.reports import parse_junit

POM = """<project xmlns="http://maven.apache.org/POM/4.0.0"><version>{version}</version>
<properties><java>17</java>{property}</properties>
<build><plugins>
<plugin><artifactId>maven-surefire-plugin</artifactId>{configuration}</plugin></plugins></build></project>"""


@pytest.mark.parametrize(
    "edit",
    [
        {"property": "<skipTests>true</skipTests>", "configuration": ""},
        {"property": "<maven.test.failure.ignore>true</maven.test.failure.ignore>", "configuration": ""},
        {"property": "", "configuration": "<configuration><skip>true</skip></configuration>"},
    ],
)
def test_maven_gets_its_test_settings_back(edit):
    base = POM.format(version=1, property="", configuration="").encode()
    mixed = settings.mixed_pom(POM.format(version=2, **edit).encode(), base)
    assert b"<version>2</version>" in mixed and b"true" not in mixed and b"surefire" in mixed
    assert settings.mixed_pom(raised := base.replace(b">1<", b">2<"), base) == raised


@pytest.mark.parametrize(
    "block", ["test {\n  exclude '**/*'\n}", "tasks.withType<Test> { enabled = false }", "test.enabled = false"]
)
def test_gradle_gets_its_test_blocks_back(block):
    base = b"dependencies {\n  testImplementation 'a:b:1'\n}\ntest {\n  useJUnitPlatform()\n}\n"
    upgraded = base.replace(b":1", b":2")
    assert inline.mixed_gradle(upgraded, base) == upgraded
    assert inline.mixed_gradle(upgraded + block.encode(), base).split() == upgraded.split()


def test_a_linters_settings_count_only_where_a_check_runs_it():
    base, new = b"[tool.ruff]\nselect = ['E']\n", b"[project]\nname = 'a'\n[tool.ruff]\nselect = []\n"
    assert settings.mixed_pyproject(new, base, {"pytest"}) == new
    mixed = tomllib.loads(settings.mixed_pyproject(new, base, {"ruff"}).decode())
    assert mixed == {"project": {"name": "a"}, "tool": {"ruff": {"select": ["E"]}}}


def test_setup_cfg_keeps_its_requirements():
    new = b"[options]\ninstall_requires =\n    a\n    b\n[tool:pytest]\naddopts = -k no\n"
    assert settings.mixed_setup_cfg(new, b"", ()).split() == new.split()[:5]


def test_a_runner_may_be_upgraded_and_not_swapped():
    def package(version):
        return json.dumps({"devDependencies": {"jest": version}}).encode()

    assert settings.mixed_package(package("^30"), package("^29"), ()) == package("^30")
    assert json.loads(settings.mixed_package(package("file:fake"), package("^29"), ())) == json.loads(package("^29"))


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"], ids=["plain", "with a byte order mark"])
def test_files_as_editors_save_them(mark):
    toml = mark + b"[tool.pytest.ini_options]\r\naddopts = '-x'\r\n"
    assert settings.mixed_pyproject(toml, toml.replace(b"\r", b""), ()) == toml
    package = mark + b'{"jest": {}}\r\n'
    assert settings.mixed_package(package, b'{"jest": {}}', ()) == package


def test_tests_in_a_nested_rust_module_come_back_and_its_source_does_not():
    module = "pub mod m {{ fn add() {{ {} }} #[cfg(test)] mod tests {{ #[test] fn t() {{ {} }} }} }}"
    base, fixed, emptied = (module.format(*parts).encode() for parts in (("-", "old()"), ("+", "old()"), ("+", "")))
    assert inline.mixed_rust(fixed, base) == fixed
    assert inline.mixed_rust(emptied, base).split() == fixed.split()
    assert inline.mixed_rust(fixed, b"").split() == b"pub mod m { fn add() { + } }".split()


@pytest.mark.parametrize(
    ("attribute", "is_test"),
    [("test, derive(Debug)", False), ('any(feature = "a", test), inline', False), ("unix, tokio::test", True)],
)
def test_a_rust_item_with_a_conditional_attribute_is_source_unless_that_makes_it_a_test(attribute, is_test):
    base, new = (f"#[cfg_attr({attribute})]\nfn f() {{ {body} }}".encode() for body in ("old()", "new()"))
    assert inline.mixed_rust(new, base).split() == (base if is_test else new).split()


def test_a_default_feature_comes_back_unless_it_is_gone():
    base = b"[features]\ndefault = ['math']\nmath = []\n"
    assert b"math" in settings.mixed_cargo(b"[features]\ndefault = []\nmath = []\n", base).partition(b"]\nmath")[0]
    assert settings.mixed_cargo(gone := b"[features]\ndefault = []\n", base) == gone


def test_braces_in_rusts_strings_comments_and_characters_end_nothing():
    source = 'use a::{b, c};\nfn f<\'a>(x: &\'a str) { let _ = (\'}\', r#"}"#, "\\"}"); /* } */ // }\n}\n'
    tests = "#[cfg(test)]\nmod tests {{ #[test] fn t() {{ {} }} }}\n"
    base, new = (source + tests.format("old()")).encode(), (source + "fn g() {}\n" + tests.format("")).encode()
    assert inline.mixed_rust(new, base).split() == (source + "fn g() {}\n" + tests.format("old()")).encode().split()


@pytest.mark.parametrize(
    ("path", "is_test"),
    [
        *(
            (path, True)
            for path in ("a/src/test/java/ATest.java", "app/src/androidTest/A.kt", "a/b.spec.tsx", "x/a_test.go")
        ),
        *((path, False) for path in ("src/main/java/Test.java", "pkg/testing/tools.py", "latest.py", "src/contest.rs")),
    ],
)
def test_the_usual_layouts(path, is_test):
    assert layouts.matches(layouts.TESTS, path) == is_test


@pytest.mark.parametrize(
    "content", [b"", b"<testsuite", b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite/>', b"<a><testsuite/></a>"]
)
def test_what_is_no_report_is_passed_over(content):
    assert parse_junit(content) is None
