"""Gives an empty network namespace an address and a default route that lead nowhere, through rtnetlink.

A container runs this file as a script, so it imports no other module of the worker.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys

# RFC 5737 reserves 192.0.2.0/24 for documentation.
ADDRESS, _GATEWAY, _PREFIX_LENGTH = "192.0.2.2", "192.0.2.1", 24
_INTERFACE_NAME = "eth0"
# The constants of linux/netlink.h, rtnetlink.h, if_link.h, if_addr.h and neighbour.h.
_RTM_NEWLINK, _RTM_NEWADDR, _RTM_NEWROUTE, _RTM_SETNEIGHTBL = 16, 20, 24, 67
_NLM_F_REQUEST, _NLM_F_ACK, _NLM_F_CREATE = 0x1, 0x4, 0x400
_IFLA_IFNAME, _IFLA_LINKINFO, _IFLA_INFO_KIND, _IFF_UP = 3, 18, 1, 1
_IFA_LOCAL, _RTA_GATEWAY = 2, 5
_RT_TABLE_MAIN, _RTPROT_BOOT, _RTN_UNICAST = 254, 3, 1
_NDTA_NAME, _NDTA_PARMS, _NDTPA_IFINDEX, _NDTPA_RETRANS_TIME = 1, 6, 1, 5
_ARP_RETRY_MILLISECONDS = 10


def _pack_attribute(attribute_type: int, payload: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(payload), attribute_type) + payload + bytes(-len(payload) % 4)


def _send_request(message_type: int, *parts: bytes) -> None:
    """Send one request, and raise OSError if the kernel rejects it."""
    assert sys.platform == "linux"
    payload, flags = b"".join(parts), _NLM_F_REQUEST | _NLM_F_ACK | _NLM_F_CREATE
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as connection:
        connection.sendto(
            struct.pack("=IHHII", 16 + len(payload), message_type, flags, 1, 0) + payload, (0, 0)
        )
        (status,) = struct.unpack_from("=i", connection.recv(4096), 16)
    if status:
        raise OSError(-status, os.strerror(-status))


def add_isolated_interface() -> None:
    """Add a bridge without ports, with ADDRESS and a default route. This requires CAP_NET_ADMIN."""
    _send_request(
        _RTM_NEWLINK,
        struct.pack("=BxHiII", socket.AF_UNSPEC, 0, 0, _IFF_UP, _IFF_UP),
        _pack_attribute(_IFLA_IFNAME, f"{_INTERFACE_NAME}\0".encode()),
        _pack_attribute(_IFLA_LINKINFO, _pack_attribute(_IFLA_INFO_KIND, b"bridge\0")),
    )
    index = socket.if_nametoindex(_INTERFACE_NAME)
    _send_request(
        _RTM_NEWADDR,
        struct.pack("=BBxxI", socket.AF_INET, _PREFIX_LENGTH, index),
        _pack_attribute(_IFA_LOCAL, socket.inet_aton(ADDRESS)),
    )
    _send_request(
        _RTM_NEWROUTE,
        struct.pack("=BxxxBBxBI", socket.AF_INET, _RT_TABLE_MAIN, _RTPROT_BOOT, _RTN_UNICAST, 0),
        _pack_attribute(_RTA_GATEWAY, socket.inet_aton(_GATEWAY)),
    )
    # A connection or a DNS query fails when ARP gives up, by default after 3 s. QEMU does not forward this request.
    parameters = _pack_attribute(_NDTPA_IFINDEX, struct.pack("=I", index))
    parameters += _pack_attribute(_NDTPA_RETRANS_TIME, struct.pack("=Q", _ARP_RETRY_MILLISECONDS))
    with contextlib.suppress(OSError):
        _send_request(
            _RTM_SETNEIGHTBL,
            struct.pack("=Bxxx", socket.AF_INET),
            _pack_attribute(_NDTA_NAME, b"arp_cache\0"),
            _pack_attribute(_NDTA_PARMS, parameters),
        )


if __name__ == "__main__":
    try:
        add_isolated_interface()
    except OSError as error:
        sys.exit(
            f"network=isolated is unavailable: creating a bridge failed ({error.strerror}); use network=none"
        )
