"""Scripted agents that make a given change, and small projects with a bug and a failing test for each test runner."""

import base64
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tackroom.testing import say, shell
from tests.support.environment import require
from tests.support.sessions import scripted

# rustup looks for its toolchains in the home directory, which each test replaces.
_RUST = shutil.which("rustc") and subprocess.run(["rustc", "--print", "sysroot"], capture_output=True, text=True).stdout


def require_programs(*programs):
    if "cargo" in programs and _RUST:
        os.environ["PATH"] = f"{Path(_RUST.strip(), 'bin')}:{os.environ['PATH']}"
    for program in programs:
        require(shutil.which(program), program)


def writing(files):
    """A call that writes these files. None deletes one."""
    commands = []
    for name, content in files.items():
        path = shlex.quote(name)
        if content is None:
            commands.append(f"rm -r {path}")
            continue
        data = content.encode() if isinstance(content, str) else content
        commands.append(f'mkdir -p "$(dirname {path})" && echo {base64.b64encode(data).decode()} | base64 -d > {path}')
        commands += [f"chmod +x {path}"] * data.startswith(b"#!")
    return shell(" && ".join(commands))


def judged(project, change, *checks, **settings):
    """The result of an agent that makes the change, by files or by a command, and does not get it back."""
    call = shell(change) if isinstance(change, str) else writing(change)
    agent, _ = scripted(call, say("Done."), repo=project, checks=checks, revisions=0, **settings)
    return agent.run("Fix it")


def explained(result):
    return "\n".join([str(result.error), *(f"{each.name} {each.outcome}: {each.output}" for each in result.checks)])


def edited(project, path, old, new):
    text = PROJECTS[project]["files"][path]
    assert old in text
    return {path: text.replace(old, new)}


BROKEN = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
PYTEST = """\
from calc import add


def test_add():
    assert add(2, 3) == 5


def test_zero():
    assert add(2, 0) == 2
"""
UNITTEST = """\
import unittest

from calc import add


class AddTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

    def test_zero(self):
        self.assertEqual(add(2, 0), 2)
"""
NODE_TEST = """\
const assert = require("node:assert");
const { test } = require("node:test");
const { add } = require("../calc.js");

test("adds", () => assert.equal(add(2, 3), 5));
"""
MAKEFILE = """\
SOURCES = calc.c
CFLAGS = -Wall

.PHONY: all test
all: calc.o

check:
\t$(MAKE) test

test: run
\t./run

run: $(SOURCES) tests/main.c
\t$(CC) $(CFLAGS) -o run $(SOURCES) tests/main.c
"""
RUST = """\
pub fn add(a: i32, b: i32) -> i32 {
    a - b
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds() {
        assert_eq!(add(2, 3), 5, "a }} in a message");
    }
}
"""
GO_TEST = """\
package calc

import "testing"

func TestAdd(t *testing.T) {
\tif Add(2, 3) != 5 {
\t\tt.Fatal("wrong sum")
\t}
}
"""
_CARGO = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[lib]\ndoctest = false\n'

PROJECTS = {
    "pytest": {
        "needs": ("python",),
        "check": "python -m pytest -q",
        "files": {
            "calc.py": BROKEN,
            "tests/test_calc.py": PYTEST,
            "pyproject.toml": '[project]\nname = "calc"\nversion = "1.0"\n[tool.pytest.ini_options]\naddopts = "-ra"\n',
        },
    },
    "unittest": {
        "needs": ("python",),
        "check": "sh run_tests.sh",
        "files": {
            "calc.py": BROKEN,
            "tests/__init__.py": "",
            "tests/test_calc.py": UNITTEST,
            "run_tests.sh": "python -m unittest\n",
        },
    },
    "npm": {
        "needs": ("npm",),
        "check": "npm test",
        "files": {
            "calc.js": "exports.add = (a, b) => a - b;\n",
            "test/calc.test.js": NODE_TEST,
            "package.json": '{"name": "calc", "scripts": {"test": "npm run unit", "unit": "node --test"}}',
        },
    },
    "make": {
        "needs": ("make", "cc"),
        "check": "make check",
        "files": {
            "calc.c": "int add(int a, int b) { return a - b; }\n",
            "tests/main.c": "#include <assert.h>\nint add(int, int);\nint main(void) { assert(add(2, 3) == 5); }\n",
            "Makefile": MAKEFILE,
            ".gitignore": "run\n*.o\n",
        },
    },
    "cargo": {
        "needs": ("cargo",),
        "check": "cargo test --offline",
        "files": {"Cargo.toml": _CARGO, "src/lib.rs": RUST, ".gitignore": "target\nCargo.lock\n"},
    },
    "cargo with modules": {
        "needs": ("cargo",),
        "check": "cargo test --offline",
        "files": {
            "Cargo.toml": _CARGO,
            "src/lib.rs": "pub mod sums;\n",
            "src/sums.rs": RUST,
            ".gitignore": "target\nCargo.lock\n",
        },
    },
    "go": {
        "needs": ("go",),
        "check": "go test -vet=off ./...",
        "files": {
            "go.mod": "module example.com/calc\n\ngo 1.18\n",
            "doc.go": "package top\n",
            "calc/calc.go": "package calc\n\nfunc Add(a, b int) int { return a - b }\n",
            "calc/calc_test.go": GO_TEST,
        },
    },
}
