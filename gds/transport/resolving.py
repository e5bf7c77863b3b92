"""The guard's last step: whoever controls a remote's name must not be able to point it into the site's own network."""

import socket
from collections.abc import Collection
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from gds.errors import AddressRefused

Networks = Collection[IPv4Network | IPv6Network]

# A gateway turns these into the IPv4 address in their last four bytes.
_TRANSLATED = (ip_network("64:ff9b::/96"), ip_network("::ffff:0:0/96"))


def resolve(host: str, port: int, networks: Networks) -> list[str]:
    """The IP addresses to try. Connect to these, and not to the name, which could resolve differently next time."""
    try:
        found = list(dict.fromkeys(str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)))
    except UnicodeError:
        raise socket.gaierror(socket.EAI_NONAME, "the host's name is malformed") from None
    if allowed := [address for address in found if may_stand_for(host, address, networks)]:
        return allowed
    raise AddressRefused(
        f"The name {host} leads to an address that is not public.",
        hint="If it should, the site's owner can list that network in the remote's `networks`.",
    )


def may_stand_for(host: str, address: str, networks: Networks) -> bool:
    """An address that the owner wrote out stands as it is."""
    found = _unwrapped(ip_address(address))
    try:
        return found == _unwrapped(ip_address(host))
    except ValueError:
        if networks:
            return any(found in network for network in networks)
        return found.is_loopback if host == "localhost" else found.is_global and not found.is_multicast


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    if isinstance(address, IPv6Address) and any(address in network for network in _TRANSLATED):
        return IPv4Address(address.packed[-4:])
    return address
