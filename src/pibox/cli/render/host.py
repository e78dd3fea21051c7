"""Adds the facts about a host to a result from that host."""

from pibox.cli.render.console import Result
from pibox.cli.render.status import labelled
from pibox.targets.diagnosis import DISK_LOW
from pibox.targets.hosts.host_session import HostSession


def host_result(host_session: HostSession, result: Result, *, described: bool) -> Result:
    host: dict[str, object] = {"name": host_session.name, "native": host_session.host.native}
    rows: list[tuple[str, str]] = []
    if facts := getattr(host_session.remote, "facts", None):
        engine = facts.engine if facts.engine[:1].isdigit() else None
        host |= {"system": facts.system, "architecture": facts.architecture, "user": facts.user}
        host |= {
            "python": facts.python_version,
            "engine": engine,
            "free_bytes": facts.free if facts.free >= 0 else None,
        }
        has = [f"Python {facts.python_version}" if facts.python_version else "no Python"]
        has += [] if host_session.host.native else [f"Docker {engine}" if engine else "no engine"]
        has += [f"{facts.free / 2**30:.1f} GiB free"] if facts.free >= 0 else []
        rows = [("host", ", ".join([f"{host_session.name}: {facts.system}", facts.architecture, *has]))]
        if not host_session.host.native and 0 <= facts.free < DISK_LOW:
            rows.append(("note", "The engine's disk is nearly full. A first build takes about 2 GiB."))
    fields = {"host": host, **(result.fields or {})}
    if host_session.project.config.ssh.is_used and not host_session.host.native:
        fields["not_applied"] = ["ssh"]
        rows.append(("note", "[ssh] is ignored on a host, because it names keys on this machine."))
    text = "\n".join(filter(None, [labelled(rows) if described else "", result.text]))
    return result._replace(text=text, fields=fields)
