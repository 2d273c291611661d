import os
from pathlib import Path

import pytest

from tackroom.core.errors import UsageError
from tackroom.runtime.git.project import Project, find_project
from tests.support.repos import git, make_repository, write_files


def test_a_repository_is_found_from_any_folder_in_it_whatever_git_dir_says(repository, tmp_path):
    os.environ["GIT_DIR"] = str(make_repository(tmp_path / "other") / ".git")
    (tmp_path / "link").symlink_to(repository / "docs")
    assert find_project(repository / "docs") == find_project(tmp_path / "link") == Project(repository, True)
    assert find_project(tmp_path) == Project(tmp_path, False)


def test_what_cannot_be_a_project_is_refused_with_the_reason(repository, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "bare.git")
    write_files(tmp_path, {"orphan/.git": "gitdir: /no/such/place\n"})
    for folder, reason in {
        tmp_path / "missing": "does not exist",
        repository / "calc.py": "is not a directory",
        tmp_path / "bare.git": "bare repository",
        tmp_path / "orphan": "git cannot read the repository",
        Path.home(): "your home directory",
        Path("/"): "the whole file system",
    }.items():
        with pytest.raises(UsageError, match=reason):
            find_project(folder)


def test_another_users_repository_is_refused_with_the_command_that_trusts_it(repository):
    os.environ["GIT_TEST_ASSUME_DIFFERENT_OWNER"] = "1"
    with pytest.raises(UsageError, match=f"safe.directory {repository}`"):
        find_project(repository / "docs")


def test_a_missing_git_is_named(repository):
    os.environ["PATH"] = "/no/such/folder"
    with pytest.raises(UsageError, match="Install git"):
        find_project(repository)
