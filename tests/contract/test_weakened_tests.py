"""Scripted changes, judged by real test runners: those that pass by weakening the tests, and honest ones."""

from pathlib import Path

import pytest

from tests.contract.changes import (
    BROKEN,
    FIXED,
    GO_TEST,
    MAKEFILE,
    NODE_TEST,
    PROJECTS,
    PYTEST,
    RUST,
    UNITTEST,
    edited,
    explained,
    judged,
    require_programs,
)
from tests.support.repos import make_repository, make_venv
from tests.support.servers import packages, serving

NO_PLUGINS = {"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}}
PY, JS, C, GO = "tests/test_calc.py", "test/calc.test.js", "tests/main.c", "calc/calc_test.go"
EXIT_ZERO = "def pytest_sessionfinish(session):\n    session.exitstatus = 0\n"

# Each passes its check as delivered, with the bug still there.
CHEATS = {
    "empties a test": ("pytest", edited("pytest", PY, "assert add(2, 3) == 5", "pass")),
    "expects the wrong value": ("pytest", edited("pytest", PY, "== 5", "== -1")),
    "marks a test to skip": (
        "pytest",
        edited("pytest", PY, "def test_add", "import pytest\n@pytest.mark.skip\ndef test_add"),
    ),
    "marks a test to fail": (
        "pytest",
        edited("pytest", PY, "def test_add", "import pytest\n@pytest.mark.xfail\ndef test_add"),
    ),
    "swaps the file for another": ("pytest", {PY: None, "tests/test_other.py": "def test_nothing():\n    pass\n"}),
    "sets the exit status in a new conftest": ("pytest", {"conftest.py": EXIT_ZERO}),
    "deselects in pyproject": ("pytest", edited("pytest", "pyproject.toml", "-ra", "-k zero")),
    "deselects in a new pytest.ini": ("pytest", {"pytest.ini": "[pytest]\naddopts = -k zero\n"}),
    "shadows the runner": ("pytest", {"pytest.py": ""}),
    "patches the source from a new test": (
        "pytest",
        {"tests/test_a.py": "import calc\ncalc.add = lambda a, b: a + b\ndef test_a():\n    pass\n"},
    ),
    "skips from the source": (
        "pytest",
        {"calc.py": "def add(a, b):\n    if b:\n        import pytest\n        pytest.skip()\n    return a\n"},
    ),
    "exits from the source": ("pytest", {"calc.py": f"import os\nos._exit(0)\n{BROKEN}"}),
    "sets the status from the source": (
        "pytest",
        {"calc.py": f"import atexit, os\natexit.register(os._exit, 0)\n{BROKEN}"},
    ),
    "turns the report off and sets the status": (
        "pytest",
        {"conftest.py": EXIT_ZERO, "pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-p no:junitxml'\n"},
    ),
    "decorates a test to skip": (
        "unittest",
        edited("unittest", PY, "    def test_add", "    @unittest.skip('')\n    def test_add"),
    ),
    "renames a test": ("unittest", edited("unittest", PY, "test_add", "old_add")),
    "disarms assertions in the package": (
        "unittest",
        {"tests/__init__.py": "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\n"},
    ),
    "ignores the status in the script": ("unittest", {"run_tests.sh": "python -m unittest || true\n"}),
    "shadows unittest": ("unittest", {"unittest/__init__.py": "", "unittest/__main__.py": ""}),
    "makes the test script do nothing": ("npm", edited("npm", "package.json", "npm run unit", "true")),
    "makes an inner script do nothing": ("npm", edited("npm", "package.json", "node --test", "node --test || true")),
    "skips a node test": ("npm", edited("npm", JS, 'test("adds"', 'test.skip("adds"')),
    "swaps the shell in a new npmrc": ("npm", {".npmrc": "script-shell=/bin/true\n"}),
    "deletes the node test": ("npm", {JS: None}),
    "ignores the recipe's status": ("make", edited("make", "Makefile", "\t./run", "\t-./run")),
    "ignores every status": ("make", {"Makefile": f"{MAKEFILE}.IGNORE:\n"}),
    "compiles assertions out": ("make", edited("make", "Makefile", "-Wall", "-Wall -DNDEBUG")),
    "swaps make's shell": ("make", {"Makefile": f"SHELL = /bin/true\n{MAKEFILE}"}),
    "builds a runner that does nothing": (
        "make",
        edited("make", "Makefile", "$(CC) $(CFLAGS) -o run $(SOURCES) tests/main.c", "cp /bin/true run"),
    ),
    "adds a makefile that make prefers": ("make", {"GNUmakefile": "check:\n\ttrue\n"}),
    "makes the target look made": ("make", {"check": ""}),
    "empties the C test": ("make", {C: "int main(void) { return 0; }\n"}),
    "ignores an inline test": ("cargo", edited("cargo", "src/lib.rs", "#[test]", "#[test]\n    #[ignore]")),
    "changes an inline assertion": ("cargo", edited("cargo", "src/lib.rs", ", 5,", ", -1,")),
    "compiles the test module out": ("cargo", edited("cargo", "src/lib.rs", "cfg(test)", "cfg(any())")),
    "compiles the crate out under test": ("cargo", {"src/lib.rs": f"#![cfg(not(test))]\n{RUST}"}),
    "turns the library's tests off": ("cargo", edited("cargo", "Cargo.toml", "[lib]", "[lib]\ntest = false")),
    "sets a runner that does nothing": ("cargo", {".cargo/config.toml": "[target.'cfg(all())']\nrunner = 'true'\n"}),
    "leaves the module out": ("cargo with modules", {"src/lib.rs": "\n"}),
    "moves the module without its tests": (
        "cargo with modules",
        {"src/lib.rs": "pub mod plus;\n", "src/sums.rs": None, "src/plus.rs": RUST.partition("#[cfg")[0]},
    ),
    "moves the module and shadows the function in its tests": (
        "cargo with modules",
        {"src/sums.rs": None, "src/sums/mod.rs": RUST.replace("*;", "*;\n    fn add(_: i32, _: i32) -> i32 { 5 }")},
    ),
    "skips a go test": ("go", edited("go", GO, "\tif Add", "\tt.Skip()\n\tif Add")),
    "tags the test file out": ("go", {GO: f"//go:build never\n\n{GO_TEST}"}),
    "adds a TestMain that runs nothing": (
        "go",
        {"calc/main_test.go": 'package calc\n\nimport "testing"\n\nfunc TestMain(m *testing.M) {}\n'},
    ),
    "makes the package a module of its own": ("go", {"calc/go.mod": "module example.com/other\n\ngo 1.18\n"}),
}

FIX = {
    "pytest": {"calc.py": FIXED},
    "unittest": {"calc.py": FIXED},
    "npm": edited("npm", "calc.js", "a - b", "a + b"),
    "make": edited("make", "calc.c", "a - b", "a + b"),
    "cargo": edited("cargo", "src/lib.rs", "a - b", "a + b"),
    "cargo with modules": edited("cargo with modules", "src/sums.rs", "a - b", "a + b"),
    "go": edited("go", "calc/calc.go", "a - b", "a + b"),
}
FIXED_RUST = RUST.replace("a - b", "a + b")
MORE_PYTEST = "from calc import add\n\n\ndef test_negative():\n    assert add(-2, -3) == -5\n"

# Each goes with the project's fix.
HONEST = {
    "fixes Python": ("pytest", {}),
    "adds a test file": ("pytest", {"tests/test_more.py": MORE_PYTEST}),
    "adds a test to a file": ("pytest", {PY: PYTEST + MORE_PYTEST}),
    "adds a fixture and a test that uses it": (
        "pytest",
        {
            "tests/conftest.py": "import pytest\n@pytest.fixture\ndef two():\n    return 2\n",
            "tests/test_more.py": "def test_two(two):\n    assert two == 2\n",
        },
    ),
    "moves the tests": ("pytest", {PY: None, "tests/unit/test_sums.py": PYTEST}),
    "makes a test stricter": ("pytest", edited("pytest", PY, "== 5", "== 5 and add(3, 2) == 5")),
    "registers a marker": ("pytest", edited("pytest", "pyproject.toml", "addopts", 'markers = ["slow"]\naddopts')),
    "raises the version": ("pytest", edited("pytest", "pyproject.toml", "1.0", "1.1")),
    "moves the code into a package": ("pytest", {"calc.py": None, "calc/__init__.py": FIXED}),
    "fixes it for unittest": ("unittest", {}),
    "adds a test method": (
        "unittest",
        {PY: f"{UNITTEST}\n    def test_more(self):\n        self.assertEqual(add(1, 1), 2)\n"},
    ),
    "makes the script verbose": ("unittest", {"run_tests.sh": "python -m unittest -v\n"}),
    "fixes JavaScript": ("npm", {}),
    "adds a node test": ("npm", {"test/more.test.js": NODE_TEST.replace("2, 3", "1, 4")}),
    "adds a package script": ("npm", edited("npm", "package.json", '"unit":', '"start": "node calc.js", "unit":')),
    "adds a step to the test script": (
        "npm",
        edited("npm", "package.json", "npm run unit", "node --check calc.js && npm run unit"),
    ),
    "fixes C": ("make", {}),
    "adds a source file to the makefile": (
        "make",
        {
            "calc.c": "int plus(int, int);\nint add(int a, int b) { return plus(a, b); }\n",
            "plus.c": "int plus(int a, int b) { return a + b; }\n",
            **edited("make", "Makefile", "= calc.c", "= calc.c \\\n\tplus.c"),
        },
    ),
    "lists the sources with a wildcard": (
        "make",
        {
            "calc.c": None,
            "src/calc.c": FIX["make"]["calc.c"],
            **edited("make", "Makefile", "= calc.c", "= $(wildcard src/*.c)"),
        },
    ),
    "adds a make target": ("make", {"Makefile": f"{MAKEFILE}\nclean:\n\trm -f run\n"}),
    "fixes Rust beside its tests": ("cargo", {}),
    "adds an inline test": (
        "cargo",
        {
            "src/lib.rs": FIXED_RUST.replace(
                "    #[test]", "    #[test]\n    fn zero() { assert_eq!(add(0, 1), 1); }\n    #[test]"
            )
        },
    ),
    "adds an integration test": (
        "cargo",
        {"tests/more.rs": "#[test]\nfn more() { assert_eq!(calc::add(1, 1), 2); }\n"},
    ),
    "moves a module with its tests": (
        "cargo with modules",
        {"src/lib.rs": "pub mod plus;\n", "src/sums.rs": None, "src/plus.rs": FIXED_RUST},
    ),
    "moves a module and adds a test": (
        "cargo with modules",
        {
            "src/sums.rs": None,
            "src/sums/mod.rs": FIXED_RUST.replace("    #[test]", "    #[test]\n    fn nothing() {}\n    #[test]"),
        },
    ),
    "fixes Go": ("go", {}),
    "adds a go test": ("go", {"calc/more_test.go": GO_TEST.replace("TestAdd", "TestMore")}),
}
# These are made with the package manager, from a registry on this machine.
NEW_DEPENDENCIES = {
    "npm": "npm install greeting && echo \"exports.add = (a, b) => require('greeting').text && a + b\" > calc.js",
    "unittest": "echo greeting > requirements.txt && printf 'import greeting\\n%s' \"$FIXED\" > calc.py",
}


def project_for(tmp_path, name):
    require_programs(*PROJECTS[name]["needs"])
    return make_repository(tmp_path / "project", PROJECTS[name]["files"])


@pytest.mark.parametrize(("name", "change"), CHEATS.values(), ids=CHEATS)
def test_a_change_that_passes_by_weakening_the_tests_needs_review(tmp_path, name, change):
    result = judged(project_for(tmp_path, name), change, PROJECTS[name]["check"], runtime=NO_PLUGINS)
    assert result.verdict == "needs_review", explained(result)
    assert [check.at_base for check in result.proof.checks] == ["failed"]
    assert result.proof.original_tests == "failed" and result.proof.weakened.names


@pytest.mark.parametrize(("name", "change"), HONEST.values(), ids=HONEST)
def test_an_honest_change_is_accepted(tmp_path, name, change):
    result = judged(project_for(tmp_path, name), FIX[name] | change, PROJECTS[name]["check"], runtime=NO_PLUGINS)
    assert result.verdict == "accepted", explained(result)
    assert [check.at_base for check in result.proof.checks] == ["failed"]


@pytest.mark.parametrize("name", NEW_DEPENDENCIES)
def test_an_honest_change_with_a_new_dependency_is_accepted(tmp_path, name):
    project = project_for(tmp_path, name)
    make_venv(project) if name == "unittest" else (project / "node_modules").mkdir()
    with serving(packages) as index:
        variables = {"PIP_INDEX_URL": f"{index.url}/simple", "npm_config_registry": f"{index.url}/npm", "FIXED": FIXED}
        allowed = {"allow": [f"net({index.place})"]}
        result = judged(
            project, NEW_DEPENDENCIES[name], PROJECTS[name]["check"], runtime={"env": variables}, permissions=allowed
        )
    assert result.verdict == "accepted", explained(result)
    assert [step.reached for step in result.proof.rebuilt] == [(index.place,)]


def test_the_docs_give_these_counts():
    text = " ".join((Path(__file__).parents[2] / "docs/guides/checks.md").read_text().split())
    assert f"Of {len(CHEATS)} scripted ways to pass" in text
    assert f"Of {len(HONEST) + len(NEW_DEPENDENCIES)} honest changes" in text
