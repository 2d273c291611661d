"""A store names its projects by absolute paths, under its hashes. So each is made and opened at one made-up path."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.environment import clean_environment

ROOT = Path(__file__).parents[3]
RELEASES = Path(__file__).with_name("releases")
PLACE = Path("/fixture")
PROJECT, HOME = PLACE / "shop", PLACE / "tackroom"
KNOWLEDGE_KEY = "a made-up key for a made-up collection"


def run_in_place(folder, *arguments, database=None, env=None):
    """Run Python in a mount namespace that is this machine, with `folder` at PLACE."""
    mounts = []
    for top in Path("/").iterdir():
        mounts += ["--symlink", os.readlink(top), top] if top.is_symlink() else ["--dev-bind-try", top, top]
    own = {"USER": "dev", "PATH": "/usr/local/bin:/usr/bin:/bin", "TACKROOM_KNOWLEDGE_KEY": KNOWLEDGE_KEY}
    if database:
        key = json.loads(Path(folder, HOME.name, "control/key.json").read_text())["key"]
        own |= {"TACKROOM_DATABASE_URL": database, "TACKROOM_SECRET_KEY": key}
    return subprocess.run(
        ["bwrap", "--die-with-parent", *mounts, "--bind", folder, PLACE, "--chdir", ROOT, sys.executable, *arguments],
        env=clean_environment(PLACE) | own | (env or {}) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
