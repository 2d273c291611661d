"""A guest: somebody else's agent, which runs wholly inside the sandbox in place of the built-in harness."""

from dataclasses import field

from tackroom.core.frozen import frozen
from tackroom.core.model import WireFormat

# In rules and in the record: a command guest's whole run, or a call that is neither a command nor about a file.
GUEST_TOOL = "guest"
# Where a sandbox sees what was installed for its guest.
PROGRAMS = "/opt/tackroom-guest"


@frozen
class Login:
    """How a guest signs in with a person's plan. Its requests then go through the proxy to `hosts`, unmetered.

    `source` is the person's file, and None until they grant it. The guest gets a copy as `file`, with the values under
    `withheld` emptied. `provider` is the guest's own name for its vendor.
    """

    file: str
    provider: str
    hosts: tuple[str, ...]
    withheld: tuple[str, ...] = ()
    source: str | None = None


@frozen
class GuestConfig:
    """`command`, `env` and `files` may hold the `{names}` that docs/guides/guests.md lists.

    `files` are written into the guest's own folder at each start, and the paths in `keeps` are saved from there with
    the session. With no `speaks`, any format will do. `node` is the oldest Node.js that it runs on.
    """

    name: str
    command: tuple[str, ...]
    acp: bool = False
    speaks: tuple[WireFormat, ...] = ()
    npm: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    node: int | None = None
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    keeps: tuple[str, ...] = (".",)
    reads_agents_md: bool = False
    # A command guest's answer is what it prints, or else the model's last words.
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
    """A file of the guest's own folder: its size, or None once it is gone, and the blocks that have changed.

    `data` is those blocks one after another, compressed with zlib, in base64.
    """

    path: str
    size: int | None
    blocks: tuple[int, ...] = ()
    data: str = ""
