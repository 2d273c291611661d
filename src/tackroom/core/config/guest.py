"""The settings of a guest: a third-party agent that runs wholly in the sandbox, in place of the built-in harness."""

from dataclasses import field

from tackroom.core.frozen import frozen
from tackroom.core.model import WireFormat

# In rules and in the record: a command guest's whole run, or a call that is neither a command nor about a file.
GUEST_TOOL = "guest"
# Where a sandbox sees what was installed for its guest.
PROGRAMS = "/opt/tackroom-guest"


@frozen
class Login:
    """A guest's sign-in with a person's subscription. Its requests then go through the proxy to `hosts`, unmetered."""

    # The name under which the guest gets its copy.
    file: str
    # The guest's own name for its vendor.
    provider: str
    hosts: tuple[str, ...]
    # The keys whose values are emptied in that copy.
    withheld: tuple[str, ...] = ()
    # The person's login file, or None until they grant it.
    source: str | None = None


@frozen
class GuestConfig:
    """How to install and run a guest.

    `command`, `env` and `files` may hold the `{names}` that docs/guides/guests.md lists.
    """

    name: str
    command: tuple[str, ...]
    acp: bool = False
    # The wire formats that it can use. If empty, any will do.
    speaks: tuple[WireFormat, ...] = ()
    npm: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    # The oldest Node.js that it runs on.
    node: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    # Written into the guest's own directory at each start.
    files: dict[str, str] = field(default_factory=dict)
    # The paths in that directory that are saved with the session.
    keeps: tuple[str, ...] = (".",)
    reads_agents_md: bool = False
    # A command guest's answer is what it prints, or else the model's last reply.
    prints_answer: bool = True
    asks_before_edits: bool = True
    silence: float = 600.0
    login: Login | None = None
    preset: bool = False

    @property
    def granted_login(self) -> Login | None:
        return self.login if self.login and self.login.source else None


@frozen
class FilePatch:
    """A block-level change to one file of the guest's own directory."""

    path: str
    # None once the file is deleted.
    size: int | None
    blocks: tuple[int, ...] = ()
    # The changed blocks one after another, compressed with zlib, in base64.
    data: str = ""
