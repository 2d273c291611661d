"""Reading the addresses of git remotes and of issues."""

import re
from urllib.parse import SplitResult, unquote, urlsplit

from tackroom.core.config.forge import PUBLIC_FORGES, ForgeConfig, ForgeKind
from tackroom.core.frozen import frozen

_PUBLIC_HOSTS: dict[str, ForgeKind] = {
    **dict.fromkeys(("github.com", "www.github.com", "ssh.github.com"), "github"),
    **dict.fromkeys(("gitlab.com", "www.gitlab.com", "altssh.gitlab.com"), "gitlab"),
}
_SSH_SCHEMES = ("ssh", "git+ssh", "ssh+git")
_PORTS = {"http": 80, "https": 443}
# git's short form for SSH, as in git@example.com:acme/shop.git.
_SCP_LIKE = re.compile(r"(?:[^@/:\s]+@)?(?P<host>[^@/:\s]+):(?!//)(?P<path>\S+)")
# A path becomes part of an API's address, so no segment may lead elsewhere.
_SEGMENT = r"(?!\.{1,2}(?:/|$))[A-Za-z0-9_.][A-Za-z0-9_.+-]*"
_REPOSITORY = re.compile(rf"{_SEGMENT}(?:/{_SEGMENT})+")
_ISSUE = re.compile(r"(?P<repository>.+?)(?:/-)?/(?:issues|work_items)/(?P<number>[0-9]{1,15})")


@frozen
class Address:
    """The parts of a remote's or a page's address. `port` is None for SSH, where it says nothing of the forge."""

    host: str
    port: int | None
    path: str
    is_https: bool = False

    @property
    def is_ssh(self) -> bool:
        return self.port is None


def parse_address(text: str) -> Address | None:
    """None: it is a path on this machine, or no address at all."""
    text = text.strip()
    if found := _SCP_LIKE.fullmatch(text):
        return Address(found["host"].lower(), None, found["path"].strip("/"))
    try:
        parts = urlsplit(text)
        return _address_of(parts)
    except ValueError:
        return None


def _address_of(parts: SplitResult) -> Address | None:
    path = unquote(parts.path).strip("/")
    if parts.hostname and parts.scheme in _SSH_SCHEMES:
        return Address(parts.hostname, None, path)
    if parts.hostname and parts.scheme in _PORTS:
        return Address(parts.hostname, parts.port or _PORTS[parts.scheme], path, parts.scheme == "https")
    return None


def forge_at(address: Address, declared: ForgeConfig | None) -> ForgeConfig | None:
    """The forge that has this address: the one that the manifest declares, or a public one."""
    if kind := _PUBLIC_HOSTS.get(address.host):
        public = ForgeConfig(kind, PUBLIC_FORGES[kind])
        return declared if declared and declared.url == public.url else public
    if declared is None or declared.url in PUBLIC_FORGES.values():
        return None
    # A forge often serves SSH under another name. No token goes to that, so it need not be known.
    return declared if address.is_ssh or is_on_site(address, declared) else None


def is_on_site(address: Address, forge: ForgeConfig) -> bool:
    """Whether an address is below the forge's own, with the same scheme, host and port."""
    site = parse_address(forge.url)
    assert site
    is_below = not site.path or address.path.startswith(f"{site.path}/")
    return is_below and (address.host, address.port, address.is_https) == (site.host, site.port, site.is_https)


def repository_at(address: Address, forge: ForgeConfig) -> str | None:
    """The path of the repository that a remote on this forge names."""
    path = _below_site(address, forge).removesuffix(".git")
    return path if is_repository_path(path) else None


def issue_at(address: Address, forge: ForgeConfig) -> tuple[str, int] | None:
    """The repository and the number of the issue whose page this is."""
    found = _ISSUE.fullmatch(_below_site(address, forge))
    if found is None or address.is_ssh or not is_repository_path(found["repository"]):
        return None
    return found["repository"], int(found["number"])


def is_repository_path(path: str) -> bool:
    return _REPOSITORY.fullmatch(path) is not None


def _below_site(address: Address, forge: ForgeConfig) -> str:
    root = urlsplit(forge.url).path.strip("/")
    return address.path.removeprefix(f"{root}/") if root and not address.is_ssh else address.path
