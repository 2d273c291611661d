import os
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def python_with_pytest(home):
    """`python` in a sandbox is the one that runs these tests."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
