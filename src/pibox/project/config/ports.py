"""Parses a port, or a pair of ports."""

import re
from typing import NamedTuple


class Ports(NamedTuple):
    host: int
    box: int


def parse_ports(given: object) -> Ports:
    match = re.fullmatch(
        r"(?:(?:127\.0\.0\.1|localhost):(?=\d+:))?(?:(\d{1,5}):)?(\d{1,5})(?:/tcp)?", str(given), re.ASCII
    )
    if not match or not all(0 < int(number) < 2**16 for number in match.groups("1")):
        raise ValueError('must be a TCP port such as 8080, or "HOST_PORT:BOX_PORT". Both ends are on loopback')
    return Ports(int(match[1] or match[2]), int(match[2]))
