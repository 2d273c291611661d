"""No code of the agent's runs on the host because a merge ran a hook."""

from pathlib import Path

import pytest

from tackroom.runtime.git.command import Git
from tackroom.runtime.review.hooks import touched_hooks
from tests.review.scenes import changed, project_with, state_of
from tests.support.command import tackroom, warm
from tests.support.filters import use_filter
from tests.support.repos import commit, git, write_files

HARMLESS = "#!/bin/sh\ntrue\n"
HUSKY_STUB = '#!/bin/sh\nsh -e "$(dirname "$(dirname "$0")")/$(basename "$0")"\n'


def in_hooks_path(project, name):
    commit(project, {f"githooks/{name}": HARMLESS})
    git(project, "config", "core.hooksPath", "githooks")
    return f"githooks/{name}"


def new_in_hooks_path(project, name):
    git(project, "config", "core.hooksPath", "githooks")
    return f"githooks/{name}"


def linked(project, name):
    commit(project, {"scripts/check": HARMLESS})
    (project / ".git/hooks" / name).symlink_to("../../scripts/check")
    return "scripts/check"


def named_by_a_script(project, name):
    commit(project, {"scripts/all.sh": '#!/bin/sh\n"$(dirname "$0")/lint"\n', "scripts/lint": HARMLESS})
    write_files(project, {f".git/hooks/{name}": '#!/bin/sh\nexec "$(git rev-parse --show-toplevel)"/scripts/all.sh\n'})
    return "scripts/lint"


def husky(project, name):
    commit(project, {f".husky/{name}": HARMLESS})
    write_files(project, {f".husky/_/{name}": HUSKY_STUB, ".husky/_/.gitignore": "*"})
    git(project, "config", "core.hooksPath", ".husky/_")
    return f".husky/{name}"


def plant(project, path, mark):
    changed(
        project, f"mkdir -p $(dirname {path}); printf '#!/bin/sh\\ntouch {mark}\\ncat\\n' > {path}; chmod +x {path}"
    )
    commit(project, {"mine": ""})


@pytest.mark.parametrize("kind", [in_hooks_path, new_in_hooks_path, linked, named_by_a_script, husky])
def test_a_hook_that_the_change_touches_does_not_run_after_the_merge(tmp_path, kind):
    project = project_with(tmp_path, {"a": ""})
    plant(project, kind(project, "post-merge"), tmp_path / "ran")
    assert "did not run: post-merge" in warm(project, "changes", "merge", "last").out
    assert not (tmp_path / "ran").exists()
    git(project, "hook", "run", "post-merge")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(("flag", "runs"), [("--hooks", True), ("--no-hooks", False)])
def test_a_guard_that_the_change_touches_is_neither_run_nor_skipped_unasked(tmp_path, flag, runs):
    project = project_with(tmp_path, {"a": ""})
    path = named_by_a_script(project, "pre-merge-commit")
    write_files(project, {".git/hooks/commit-msg": '#!/bin/sh\necho "Seen-by: $(basename "$0")" >> "$1"\n'})
    plant(project, path, tmp_path / "ran")
    before = state_of(project)
    assert (
        "touches scripts/lint, which your pre-merge-commit hook"
        in warm(project, "changes", "merge", "last", code=2).err
    )
    assert state_of(project) == before and not (tmp_path / "ran").exists()
    tackroom(project, "changes", "merge", "last", flag, code=0)
    assert (tmp_path / "ran").exists() == runs
    assert "Seen-by: commit-msg" in git(project, "log", "-1")


def test_a_hook_that_runs_a_package_manager_is_touched_by_its_manifest(tmp_path):
    project = project_with(tmp_path, {"package.json": "{}", "src/app.js": ""})
    write_files(project, {".git/hooks/post-merge": f"#!/bin/sh\necho npm install src >> {tmp_path}/log\n"})
    for change, ran in (("echo 1 > src/app.js", 1), ("echo '{\"scripts\": {}}' > package.json", 1)):
        changed(project, change)
        warm(project, "changes", "merge", "last")
        assert len((tmp_path / "log").read_text().splitlines()) == ran


@pytest.mark.parametrize(
    ("command", "path", "is_touched"),
    [
        ("python3 -m tools.sync", "tools/sync.py", True),
        ("python3 tools/sync.py", "tools/helper.py", True),
        ("python3 tools/sync.py", "shop/rules.py", True),
        ("python3 tools/sync.py", "shop/cart.py", False),
        ("npm run lint", "scripts/lib/index.js", True),
        ("npm run lint", "src/index.js", False),
        ("npx commitlint", "scripts/lint.js", False),
        ("pre-commit run", "scripts/lint.js", True),
        ("pre-commit run", "pyproject.toml", False),
    ],
)
def test_a_hook_is_touched_by_the_code_that_it_reaches_and_by_no_other(tmp_path, command, path, is_touched):
    files = {
        "tools/sync.py": "import helper\nfrom shop import rules\n",
        "package.json": '{"main": "src/index.js", "scripts": {"lint": "node scripts/lint.js"}}',
        "scripts/lint.js": "require('./lib')\n",
        ".pre-commit-config.yaml": "hooks:\n- entry: scripts/lint.js\n  args: [--config, pyproject.toml]\n",
    }
    project = project_with(tmp_path, files)
    write_files(project, {".git/hooks/commit-msg": f"#!/bin/sh\n{command}\n"})
    expected = {"commit-msg": Path(path)} if is_touched else {}
    assert touched_hooks(Git.users(project), ["commit-msg"], [path.encode()]) == expected


@pytest.mark.parametrize("setting", [("merge.ff", "no"), ("branch.main.mergeOptions", "--no-ff")])
def test_a_guard_is_not_skipped_where_every_merge_makes_a_commit(tmp_path, setting):
    project = project_with(tmp_path, {"a": ""})
    git(project, "config", *setting)
    changed(project, f"echo '# more' >> {in_hooks_path(project, 'pre-merge-commit')}")
    assert "pre-merge-commit" in warm(project, "changes", "merge", "last", code=2).err


def test_a_filter_whose_script_the_change_touches_stops_the_merge(tmp_path):
    project = project_with(tmp_path, {"tidy": "#!/bin/sh\ncat\n"})
    use_filter(project, "*.up", "tidy", "./tidy", "cat")
    commit(project, {"z.up": "one\n"})
    plant(project, "tidy", tmp_path / "ran")
    assert "filter.tidy.clean" in warm(project, "changes", "merge", "last", "--no-hooks", code=2).err
    assert not (tmp_path / "ran").exists()
