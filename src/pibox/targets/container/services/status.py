"""A service as `up` and `status` report it. The fast path imports this module, so it must import nothing slow."""

from collections.abc import Sequence
from typing import NamedTuple

from pibox.targets.protocol import Status


class ServiceStatus(NamedTuple):
    name: str
    state: str  # ready, not-ready, paused, stopped or absent. It is `running` if the service was not asked
    stale: bool  # whether `up` would replace or remove it
    container: str | None
    volume: str | None  # with its data


def with_services(status: Status, services: Sequence[ServiceStatus]) -> Status:
    rows = [
        ("service", f"{each.name}, {each.state.replace('-', ' ')}{', out of date' if each.stale else ''}")
        for each in services
    ]
    fields = {**status.fields, "services": [each._asdict() for each in services]}
    return status._replace(rows=[*status.rows, *rows], fields=fields)
