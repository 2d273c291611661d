import subprocess
import venv
from pathlib import Path

import tackroom


def test_an_environment_without_pip_is_given_the_command_of_whatever_made_it(tmp_path):
    venv.create(folder := tmp_path / "tools", symlinks=True)
    python, source = folder / "bin/python", str(Path(tackroom.__file__).parents[1])

    def suggested():
        code = "from tackroom.core.util.extras import install_command; print(install_command('server'), end='')"
        return subprocess.check_output([python, "-c", code], env={"PYTHONPATH": source}, text=True)

    assert suggested() == f"uv pip install --python {python} 'tackroom[server]'"
    (folder / "pipx_metadata.json").touch()
    assert suggested() == "pipx runpip tools install 'tackroom[server]'"
