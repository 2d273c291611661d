"""What every backend that runs an image answers alike."""

from tackroom.core.backend import Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.runtime.backends.container.image import HISTORY, ROOT


class ContainerBackend:
    shows_host = False

    def root(self, spec: SandboxSpec) -> str:
        # The checkout's own path could be anything in an image, and nothing of the host's that names it is shown.
        return ROOT

    def history(self, spec: SandboxSpec) -> str:
        return HISTORY


def finding_of(name: str, error: SandboxError) -> Finding:
    """These backends' errors give the fix on their last line."""
    detail, _, fix = str(error).rpartition("\n")
    return Finding(name, False, detail, fix)
