"""The status of a box, and what `up` would do to it. Nothing here changes a box or a volume."""

import tempfile

from pibox.core.advice import advise
from pibox.image.build import BuiltImage, current_image
from pibox.project.approved import ApprovedProject
from pibox.project.manifest import manifest
from pibox.system.exec import LONG
from pibox.targets import sessions
from pibox.targets.box import guard_report, on_create, seal
from pibox.targets.container import (
    confinement,
    gateway,
    lookup,
    ports,
    relay,
    rules,
    running_gateway,
    service_start,
    spending,
)
from pibox.targets.container.box import Box, box_status, warn_of_unhidden_paths
from pibox.targets.container.in_place import image_for
from pibox.targets.container.lookup import find_box
from pibox.targets.container.rehearsal import readonly_helper
from pibox.targets.container.spec import BoxSpec
from pibox.targets.protocol import Report, ServiceStatus, Status, with_services
from pibox_entry import converge as entrypoint
from pibox_entry.places import Places

HOSTS_SHOWN = 3


def status(project: ApprovedProject) -> Status:
    box = find_box(project.workspace)
    found = _status(project, box, image_for(project, box))
    found = with_services(found, services := _services(project, box, found))
    if found.state == "running" and not found.stale and any(each.state != "ready" for each in services):
        found.rows.append(("warning", f"Not every service is ready. See `{advise('logs')}`, and run: {advise('up')}"))
    if box and box.running and gateway.is_for(project, box):
        _add_gateway(found, project, box)
    if project.config.seal:
        _add_seal(found, project, box)
    report = guard_report.read(project.workspace)
    found.fields["git_changed"] = changed = guard_report.names_in(report, project.workspace)
    if changed:
        found.rows.append(("warning", guard_report.warning(changed)))
    if box and box.running and report.paused:
        pause = guard_report.pause_of(report)
        rows = [("box", f"{box.name}, paused") if label == "box" else (label, text) for label, text in found.rows]
        rows += [("warning", pause.message), *(("next", line) for line in pause.hint.splitlines())]
        found = found._replace(state="paused", rows=rows)
    return found._replace(report=found.report.plus(notes=report.notes if box else []))


def _services(project: ApprovedProject, box: Box | None, found: Status) -> list[ServiceStatus]:
    """No `ready` command runs beside a box that can reach too much."""
    is_unsafe = box and found.stale and not confinement.is_confined(BoxSpec(project, BuiltImage(box.image_id, "")), box)
    return service_start.statuses(project, box, ask=not is_unsafe)


def _status(project: ApprovedProject, box: Box | None, image: BuiltImage | None) -> Status:
    if box is None:
        named = {"id": image.id, "tag": image.tag} if image else None
        return box_status(project.workspace, None, Report(), volume=project.volume, image=named)
    warn_of_unhidden_paths(box)
    report = sessions.converge(box.as_user, "plan") if box.running and box.speaks_our_protocol else Report()
    if image is None or not BoxSpec(project, image).describes(box):
        why = confinement.container_differences(BoxSpec(project, image or BuiltImage(box.image_id, "")), box)
        why += [] if image and image.id == box.image_id else ["The box's image is not the one for this config."]
        found = box_status(project.workspace, box, report, stale=True)
        return found._replace(rows=[*found.rows, *(("because", sentence) for sentence in why)])
    if box.running:
        waiting = (
            f"This on_create command has not succeeded yet: {each}"
            for each in on_create.pending(project, box.as_user).values()
        )
        report = report.plus(notes=[*waiting, *ports.obstacles(project, box)])
    return box_status(project.workspace, box, report, tag=image.tag)


def plan(project: ApprovedProject) -> Status:
    image = image_for(project, box := find_box(project.workspace))
    now, steps = _status(project, box, image), [] if image else ["build the image"]
    now = with_services(now, services := _services(project, box, now))
    if box and now.stale and lookup.work_in(box):
        steps.append("keep the box, which is out of date but busy")
        return now._replace(steps=[*steps, *service_start.planned_steps(project, services, is_box_new=False)])
    service_steps = service_start.planned_steps(project, services, is_box_new=now.stale)
    if box and box.running and not now.stale:
        return now._replace(steps=[*steps, *service_steps])
    has_volume = project.engine.api.volume(project.volume) is not None
    if not has_volume:
        steps.append(f"create the volume {project.volume}")
    steps.append("create the box" if box is None else "replace the box" if now.stale else "start the box")
    return now._replace(steps=[*steps, *service_steps], report=_planned_start(project, image, has_volume))


def _planned_start(project: ApprovedProject, image: BuiltImage | None, has_volume: bool) -> Report:
    if image:
        return _plan_in_helper(project, image.id, "")
    wanted, _ = manifest(project, None)
    if has_volume:
        return _plan_in_helper(project, None, wanted.to_json())
    with tempfile.TemporaryDirectory() as home:
        planned = entrypoint.converge(wanted, Places(home, f"{home}/.pi/agent"), dry_run=True, vendored=False)
    return Report(**planned._asdict())


def _plan_in_helper(project: ApprovedProject, image: str | None, manifest_json: str) -> Report:
    return sessions.converge(readonly_helper(project, image).reading, "plan-start", timeout=LONG, given=manifest_json)


def _add_gateway(status: Status, project: ApprovedProject, box: Box) -> None:
    helpers = {relay.GATEWAY: "The gateway"}
    if seal.login_providers(seal.box_config(project)):
        helpers[relay.LOGINS] = "The helper for your logins"
    for role, name in helpers.items():
        if not ((found := project.engine.api.container(f"{box.name}-{role}")) and found.running):
            status.rows.append(("warning", f"{name} is not running. To start it, run: {advise('up')}"))
        elif role == relay.GATEWAY and running_gateway.allowed_by(project.engine, box.name) is None:
            status.rows.append(("warning", f"{running_gateway.RESTARTED} To repair it, run: {advise('up')}"))


def _add_seal(status: Status, project: ApprovedProject, box: Box | None) -> None:
    assert project.config.seal
    if (cap := project.config.seal.max_cost) is not None:
        image = box.image_id if box else (built := current_image(project)) and built.id
        spent = spending.spent_today(project.workspace, image)
        status.fields["spending"] = {"today": spent, "max_cost": cap}
        status.rows.append(("spent", f"{'an unknown part' if spent is None else f'${spent:.2f}'} of ${cap:.2f} today"))
        if spent is not None and spent >= cap:
            remedy = f"To go on today, raise seal.max_cost, and run: {advise('up')}"
            status.rows.append(("warning", f"The spending cap is reached. {remedy}"))
    rows = (
        running_gateway.logged_requests(project.workspace, rules.named_hosts(project))
        if box and not project.config.seal.open
        else []
    )
    status.fields["denied"] = denied = [f"{row.host}:{row.port}" for row in reversed(rows) if row.verdict == "denied"]
    if denied:
        more = f" and {len(denied) - HOSTS_SHOWN} more" if denied[HOSTS_SHOWN:] else ""
        status.rows.append(
            ("denied", f"{', '.join(denied[:HOSTS_SHOWN])}{more}. To allow a host, run: {advise('allow')}")
        )
