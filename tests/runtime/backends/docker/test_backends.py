import subprocess
import sys
import uuid

import pytest

from tackroom.core.errors import SandboxError, UsageError
from tackroom.runtime.backends import backend_named
from tests.support.repos import write_files

_WORKING = (
    "from tackroom.runtime.backends.bubblewrap.backend import Bubblewrap\n"
    "class Backend(Bubblewrap):\n    name = 'micro'\n"
)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, name, source):
        module = f"plugin_{uuid.uuid4().hex}"
        files = {
            f"{module}.py": source,
            f"{package}-1.dist-info/METADATA": f"Name: {package}\nVersion: 1\n",
            f"{package}-1.dist-info/entry_points.txt": f"[tackroom.sandboxes]\n{name} = {module}:Backend\n",
        }
        monkeypatch.syspath_prepend(write_files(tmp_path / package, files))

    return install


def test_an_installed_package_adds_a_sandbox(install):
    install("acme", "micro", _WORKING)
    assert backend_named("micro").name == "micro"
    with pytest.raises(UsageError, match="Did you mean 'micro'"):
        backend_named("mikro")


def test_a_package_cannot_take_the_place_of_a_built_in_sandbox(install):
    install("acme", "bwrap", "raise RuntimeError")
    assert type(backend_named("bwrap")).__name__ == "Bubblewrap"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "cannot be loaded .ModuleNotFoundError"),
        ("class Backend:\n    name = 'micro'", "is not a SandboxBackend: it has no shows_host, root"),
        (_WORKING.replace("micro", "other"), "calls itself 'other'"),
    ],
)
def test_a_broken_package_is_named_with_what_is_wrong(install, source, cause):
    install("acme", "micro", source)
    with pytest.raises(SandboxError, match=f"The sandbox 'micro' of the package acme {cause}"):
        backend_named("micro")


def test_two_packages_with_one_name_are_an_error(install):
    install("acme", "micro", _WORKING)
    install("other", "micro", _WORKING)
    with pytest.raises(SandboxError, match="acme and other each offer"):
        backend_named("micro")


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_the_default_sandbox_imports_nothing_of_the_container_backend():
    program = "import sys; from tackroom.runtime.backends import backend_named; backend_named('bwrap')"
    assert python(f"{program}; print([name for name in sys.modules if 'docker' in name])") == "[]\n"


def test_without_the_client_library_the_extra_is_named():
    program = (
        "import asyncio, sys; sys.modules['aiodocker'] = None; from tackroom.runtime.backends import backend_named"
    )
    said = python(f"{program}; print(asyncio.run(backend_named('docker').diagnose())[0].fix)")
    assert said == f"Run: {sys.executable} -m pip install 'tackroom[docker]'\n"
