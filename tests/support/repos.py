"""Real repositories and folders for tests."""

import os
import subprocess
import sys
from pathlib import Path

_IDENTITY = ("-c", "user.name=Dev", "-c", "user.email=dev@example.com")


def git(folder, *arguments):
    """Run git as a developer who has an identity, without configuring one in the repository."""
    done = subprocess.run(["git", *_IDENTITY, *map(str, arguments)], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return os.fsdecode(done.stdout).removesuffix("\n")


def write_files(folder, files):
    """`files` maps paths to text or bytes. Text that starts with #! is made executable."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(data)
        if data.startswith(b"#!"):
            path.chmod(0o755)
    return folder


def commit(folder, files, message="Change files"):
    write_files(folder, files)
    git(folder, "add", "--force", "--", *files)
    git(folder, "commit", "-q", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def make_repository(folder, files=None, *options):
    """A repository on `main` with these files in one commit, or with no commit if there are none."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "-b", "main", *options)
    if files:
        commit(folder, files, "Start")
    return folder


def set_identity(folder):
    git(folder, "config", "user.name", "Dev")
    git(folder, "config", "user.email", "dev@example.com")


def make_venv(folder, source="."):
    """A real .venv in which the project's `source` folder is installed as editable. Gives its site-packages."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / ".venv"], check=True)
    (packages,) = folder.glob(".venv/lib/*/site-packages")
    (packages / "project.pth").write_text(f"{(folder / source).resolve()}\n")
    return packages


def contents(folder, *, skip=(".git",)):
    """Every file under a folder: its bytes, ("program", bytes) if it is executable, or ("link", target)."""
    found = {}
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(top, name) for name in (*folders, *names) if name not in skip):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = ("link", os.readlink(path))
            elif path.is_file():
                found[name] = ("program", path.read_bytes()) if path.stat().st_mode & 0o100 else path.read_bytes()
    return found
