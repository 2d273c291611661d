"""Which addresses a request may reach, once its host has been resolved."""

import ipaddress

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_OLD_STYLE_IPV4 = ipaddress.ip_network("::/96")
# Clouds' metadata services that lie outside the link-local ranges. They hand out the machine's credentials.
_METADATA = {ipaddress.ip_address(text) for text in ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")}


def address_problem(host: str, address: str, *, named: bool) -> str | None:
    """`named`: a rule names this very host. Anyone can point a name under a wildcard at any address."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    literal = str(ip) == host
    if isinstance(ip, ipaddress.IPv6Address) and not ip.is_loopback:
        inner = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 or ip in _OLD_STYLE_IPV4 else None
        ip = ip.ipv4_mapped or ip.sixtofour or inner or ip
    if ip.is_multicast or ip.is_unspecified:
        return f"{address} is not one machine's address"
    if ip.is_link_local or ip in _METADATA:
        return None if named and literal else f"{address} is link-local or a metadata service, and no rule names it"
    is_site_local = isinstance(ip, ipaddress.IPv6Address) and ip.is_site_local
    return None if named or (ip.is_global and not is_site_local) else f"{address} is private, and no rule names {host}"
