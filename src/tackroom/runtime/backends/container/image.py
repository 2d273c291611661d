"""What an image must have, where things lie in a container, and the environment that commands get there."""

from collections.abc import Mapping

from tackroom.core.backend import SandboxSpec
from tackroom.core.egress import EGRESS_DIRECTORY
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Grants
from tackroom.runtime.sandbox.environment import completed

VOLUME = "/sandbox"
ROOT = f"{VOLUME}/project"
HOME = f"{VOLUME}/home"
HISTORY = f"{VOLUME}/history"
IN_MEMORY = ("/tmp", "/var/tmp", EGRESS_DIRECTORY)
# For an image that sets none.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON_FLAGS = ("-I", "-S", "-B", "-X", "utf8")


def require_image(grants: Grants, sandbox: str) -> str:
    if not grants.image:
        raise SandboxError(
            f"The {sandbox} sandbox needs an image.\n"
            "Name one that has python3 and bash under `runtime` in tackroom.yaml, as in `image: python:3.13`."
        )
    return grants.image


def image_environment(spec: SandboxSpec, variables: Mapping[str, str]) -> dict[str, str]:
    """The image's own variables say where its toolchains are. None of the host's would mean anything here."""
    return completed({"PATH": PATH, **variables}, spec, ROOT, HOME)


def python_fault(image: str, words: str) -> str | None:
    """The cause and the fix, if a container's last words lay the blame on its Python."""
    if "python3" in words and "not found" in words:
        return f"The image '{image}' has no python3 on its PATH.\nUse one with python3 and bash."
    if "Traceback" in words or "SyntaxError" in words:
        return (
            f"The python3 of the image '{image}' cannot run the supervisor. ({words.splitlines()[-1]})\n"
            "It must be 3.8 or later, with the whole of its standard library."
        )
    return None
