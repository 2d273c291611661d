"""The small tasks' checks can fail and can pass. No model runs here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

EXAMPLE = Path(__file__).parents[2] / "examples/small-tasks"
CASES = [case for file in sorted(EXAMPLE.glob("*.yaml")) for case in YAML(typ="safe").load(file)["cases"]]
SOLUTIONS = {
    "file-create": "echo '* @platform-team' > CODEOWNERS",
    "file-create-in-folder": "mkdir docs && echo '# Installation' > docs/install.md",
    "file-rename": "mv utils.py helpers.py",
    "file-delete-by-kind": "rm *.tmp",
    "file-append": "echo requests >> requirements.txt",
    "file-remove-line": "sed -i /dentist/d todo.txt",
    "file-sort": "sort names.txt > sorted.txt",
    "file-typo": "sed -i s/recieve/receive/ README.md",
    "config-ini": "sed -i s/5432/6432/ app.ini",
    "config-json": """sed -i '1a "license": "MIT",' package.json""",
    "code-new-module": "echo 'def is_even(n): return n % 2 == 0' > parity.py",
    "code-add-function": "echo 'def perimeter(width, height): return 2 * (width + height)' >> rectangle.py",
    "code-rename-in-two-files": "sed -i s/calc/total/ cart.py main.py",
    "bug-operator": "sed -i 2s/-/+/ calc.py",
    "bug-off-by-one": "sed -i 's/1, n/1, n + 1/' series.py",
    "bug-missing-import": "sed -i '1i import math' circle.py",
    "bug-syntax": "sed -i '1s/$/:/' greet.py",
    "bug-empty-list": "sed -i '2s/$/ if values else 0/' stats.py",
    "bug-missing-return": """sed -i '3s/"/return "/' text.py""",
    "bug-unnamed-file": "sed -i 's/>/>=/' ages.py",
    "file-version": "echo 2.4.1 > VERSION",
    "file-copy": "cp settings.toml settings.example.toml",
    "file-move-into-folder": "mkdir scripts && mv deploy.sh scripts",
    "file-delete-one": "rm old_notes.md",
    "file-ignore": "echo dist/ >> .gitignore",
    "file-duplicates": "sort -u -o hosts.txt hosts.txt",
    "file-year": "sed -i s/2024/2026/ NOTICE",
    "file-join": "cat part1.txt part2.txt > all.txt",
    "config-env": "sed -i 1s/true/false/ defaults.conf",
    "config-toml": "sed -i s/10/60/ service.toml",
    "code-new-converter": "echo 'def to_fahrenheit(celsius): return celsius * 9 / 5 + 32' > temperature.py",
    "code-add-method": "echo '    def peek(self): return self.items[-1]' >> stack.py",
    "code-default-argument": "sed -i 1s/width/width=8/ pad.py",
    "bug-comparison": "sed -i 's/</>/' extremes.py",
    "bug-integer-division": "sed -i 's,//,/,' halves.py",
    "bug-type-error": "sed -i '2s/points/str(points)/' score.py",
    "bug-index": "sed -i 's/len(items)/-1/' lists.py",
    "bug-missing-key": "sed -i 's/+= 1/= counts.get(word, 0) + 1/' words.py",
    "bug-shared-default": "sed -i 's/=\\[\\]/=()/; s/basket.append(item)/basket = [*basket, item]/' basket.py",
    "bug-not-named": "sed -i s/+/-/ pricing.py",
}


def succeeds(command, folder):
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=env, capture_output=True).returncode == 0


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_checks_fail_on_the_starting_files_and_pass_on_a_right_solution(case, tmp_path):
    for name, text in case["files"].items():
        (tmp_path / name).write_text(text)
    assert not all(succeeds(check, tmp_path) for check in case["checks"])
    assert succeeds(SOLUTIONS[case["name"]], tmp_path)
    assert [check for check in case["checks"] if not succeeds(check, tmp_path)] == []

    after = {str(file.relative_to(tmp_path)): file.read_text() for file in tmp_path.rglob("*") if file.is_file()}
    changed = sorted({name for name, _ in after.items() ^ case["files"].items()})
    assert changed == case.get("expect", {}).get("changed_files", changed)
