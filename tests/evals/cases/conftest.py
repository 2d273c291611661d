import json
import sys
from textwrap import dedent

import pytest
from typer.testing import CliRunner

from tackroom.cli.app import build_app


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Runs `eval --json` in this process, in a folder of its own. Gives the exit code and the report."""
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(cases, *flags):
        (tmp_path / "cases.yaml").write_bytes(dedent(cases).encode())
        done = CliRunner().invoke(
            build_app(), ["eval", "../cases.yaml", "--json", *map(str, flags)], catch_exceptions=False
        )
        return done.exit_code, json.loads(done.stdout)

    yield run
    sys.modules.pop("shop", None)
