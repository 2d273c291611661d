import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pathspec
import pytest

import tackroom
from tackroom.core.grants import Resources
from tackroom.runtime import safe_files
from tackroom.runtime.sandbox.limits import ResourceLimiter
from tests.support import repos
from tests.support.environment import require

NOBODY = 65534


@pytest.mark.parametrize("workspace", ["copy", "overlay"])
def test_a_session_works_without_roots_rights_on_the_systems_python(workspace):
    require(shutil.which("bwrap"), "bubblewrap")
    version = "import sys; sys.exit(sys.version_info < (3, 11))"
    usable = os.path.exists("/usr/bin/python3") and subprocess.call(["/usr/bin/python3", "-c", version]) == 0
    require(usable, "Python 3.11 or later as /usr/bin/python3")
    # pytest's own folders, and perhaps this checkout, are shut to other users.
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    try:
        for package in (tackroom, pathspec):
            shutil.copytree(Path(package.__file__).parent, folder / package.__name__)
        for file in (repos.__file__, Path(__file__).with_name("ordinary_user.py")):
            shutil.copy(file, folder)
        (folder / "home").mkdir()
        rights = {}
        if os.getuid() == 0:
            rights = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in (folder, *folder.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
        environment = {"PATH": "/usr/bin:/bin", "HOME": str(folder / "home"), "TACKROOM_BWRAP": shutil.which("bwrap")}
        environment["TACKROOM_WORKSPACE"] = workspace
        command = ["/usr/bin/python3", "ordinary_user.py"]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, **rights)
    finally:
        safe_files.remove(folder)
    assert done.stderr == ""
    seen = json.loads(done.stdout)
    without_groups = {name: seen.pop(name) for name in ("by_default", "refusal")}
    assert seen == {
        "is_root": False,
        "healthy": True,
        "granted": "made\nhome\nhidden\n",
        "limited": {"memory": True, "processes": True, "low port": "hello", "nesting": "refused", "after": "alive"},
        "printed": "2\nproject\nshut\n",
        "changed": ["calc.py", "shut/in/file", "unreadable"],
        "restored": "deep\n",
        "planted": False,
        "merged": {"calc.py": "VALUE = 2\n", "shut/in/file": "deep\n", "unreadable": "unreadable\n"},
        "left": [],
    }
    # Whoever runs the tests in a systemd login or service may have control groups. Root's `nobody` has none.
    own = ResourceLimiter(Resources(), user_namespace=True)
    own.release()
    if os.getuid() == 0 or own.obstacles:
        assert without_groups == {
            "by_default": {"data": "unlimited", "processes": True, "memory": [False, "No default is in force"]},
            "refusal": "The `cpus` limit cannot be enforced",
        }
