"""Real git filters in a test's repository."""

import shutil

from tests.support.environment import require
from tests.support.repos import git, write_files


def _attribute(project, line):
    path = project / ".gitattributes"
    write_files(project, {".gitattributes": (path.read_text() if path.exists() else "") + line + "\n"})
    git(project, "add", ".gitattributes")


def use_filter(project, pattern, name, clean, smudge):
    git(project, "config", f"filter.{name}.clean", clean)
    git(project, "config", f"filter.{name}.smudge", smudge)
    _attribute(project, f"{pattern} filter={name}")


def use_base64(project, pattern):
    use_filter(project, pattern, "base64", "base64", "base64 -d")


def use_git_crypt(project, pattern):
    require(shutil.which("git-crypt"), "git-crypt")
    git(project, "crypt", "init")
    _attribute(project, f"{pattern} filter=git-crypt diff=git-crypt")


def use_lfs(project, pattern):
    require(shutil.which("git-lfs"), "git-lfs")
    git(project, "lfs", "install", "--local")
    _attribute(project, f"{pattern} filter=lfs diff=lfs merge=lfs -text")
