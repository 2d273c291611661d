"""Patterns for where projects usually keep their tests and their configuration, written as in a .gitignore file."""

from collections.abc import Iterable

from tackroom.core.util.globs import glob_matcher

_JS = ("js", "jsx", "cjs", "mjs", "ts", "tsx", "cts", "mts")

TESTS = (
    *(
        "test/",
        "tests/",
        "/testing/",
        "/spec/",
        "/e2e/",
        "/t/",
        "testdata/",
        "/fixtures/",
        "/test-data/",
        "/test_data/",
    ),
    # Python
    *("test_*.py", "*_test.py", "*_tests.py", "test.py", "tests.py", "conftest.py"),
    # Node
    *("__tests__/", "__snapshots__/", "__mocks__/", "__fixtures__/", "*.snap"),
    *(name.format(end) for end in _JS for name in ("*.test.{}", "*.spec.{}", "*-test.{}", "*_test.{}", "test.{}")),
    *(f"/test-*.{end}" for end in _JS),
    # Go and Rust
    *("*_test.go", "tests.rs", "*_test.rs", "*_tests.rs"),
    # The JVM. Maven's and Gradle's `src/test` is among the directories above.
    *("**/src/*Test/", "**/src/it/", "**/src/testFixtures/"),
    # C, C++ and the shell
    *(name.format(end) for end in ("c", "cc", "cpp", "sh") for name in ("test_*.{}", "*_test.{}", "test.{}")),
    "*.bats",
)

CONFIGURATION = (
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml", "noxfile.py", ".coveragerc"),
    *("jest.config.*", "jest.setup.*", "vitest.config.*", "vitest.workspace.*", "vitest.setup.*", "setupTests.*"),
    *(".mocharc*", "ava.config.*", "karma.conf.*", "playwright.config.*", "cypress.config.*", "jasmine.json"),
    *(".nycrc*", ".c8rc*", ".taprc", ".npmrc", ".yarnrc*", "go.work", "go.env"),
    *("**/.cargo/config", "**/.cargo/config.toml", "nextest.toml"),
    *(".mvn/", "mvnw", "gradlew", "junit-platform.properties", "testng.xml"),
)

# What an interpreter or a runner loads by itself, or in place of the runner. Only new ones count: where a project has
# one already, it is that project's source.
LOADED_BY_RUNNERS = (
    *("sitecustomize.py", "usercustomize.py", "*.dist-info/", "*.egg-info/", "node_modules/", ".venv/"),
    *(f"/{name}{end}" for name in ("pytest", "_pytest", "pluggy", "unittest", "doctest") for end in (".py", "/")),
)

# These count where a check runs the tool.
CONFIGURATION_BY_TOOL = {
    "ruff": ("ruff.toml", ".ruff.toml"),
    "flake8": (".flake8",),
    "mypy": ("mypy.ini", ".mypy.ini"),
    "pylint": ("pylintrc", ".pylintrc"),
    "pyright": ("pyrightconfig.json",),
    "eslint": (".eslintrc*", ".eslintignore", "eslint.config.*"),
    "prettier": (".prettierrc*", ".prettierignore", "prettier.config.*"),
    "vitest": ("vite.config.*",),
    "--noEmit": ("tsconfig*.json",),
    "golangci-lint": (".golangci.*",),
    "clippy": ("clippy.toml", ".clippy.toml"),
    "pre-commit": (".pre-commit-config.yaml",),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
}


def matches(patterns: Iterable[str], path: str) -> bool:
    return any(glob_matcher(pattern)(path) for pattern in patterns)
