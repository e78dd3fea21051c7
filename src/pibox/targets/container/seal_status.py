"""What `status` says about a seal: today's spending, a helper that has died, and the hosts that were denied."""

from pibox.core.advice import advise
from pibox.image.build import current_image
from pibox.project.approved import ApprovedProject
from pibox.targets.container.box import Box
from pibox.targets.container.network import outside, relay, request_log, rules, running_gateway, spending
from pibox.targets.protocol import Status

HOSTS_SHOWN = 3


def add_to(status: Status, project: ApprovedProject, box: Box | None) -> None:
    assert project.config.seal
    if (cap := project.config.seal.max_cost) is not None:
        image = box.image_id if box else (built := current_image(project)) and built.id
        spent = spending.spent_today(project.workspace, image)
        status.fields["spending"] = {"today": spent, "max_cost": cap}
        status.rows.append(("spent", f"{'an unknown part' if spent is None else f'${spent:.2f}'} of ${cap:.2f} today"))
        if spent is not None and spent >= cap:
            remedy = f"To go on today, raise seal.max_cost, and run: {advise('up')}"
            status.rows.append(("warning", f"The spending cap is reached. {remedy}"))
    if box and box.running and box.label("seal"):
        helpers = {relay.GATEWAY: "The gateway"}
        helpers |= {relay.LOGINS: "The helper for your logins"} if outside.login_providers(project.config) else {}
        for role, name in helpers.items():
            if not ((found := project.engine.api.container(f"{box.name}-{role}")) and found.running):
                status.rows.append(("warning", f"{name} is not running. To start it, run: {advise('up')}"))
            elif role == relay.GATEWAY and running_gateway.allowed_by(project.engine, box.name) is None:
                status.rows.append(("warning", f"{running_gateway.RESTARTED} To repair it, run: {advise('up')}"))
    rows = (
        request_log.rows(project.workspace, rules.named_hosts(project)) if box and not project.config.seal.open else []
    )
    status.fields["denied"] = denied = [f"{row.host}:{row.port}" for row in reversed(rows) if row.verdict == "denied"]
    if denied:
        more = f" and {len(denied) - HOSTS_SHOWN} more" if denied[HOSTS_SHOWN:] else ""
        status.rows.append(
            ("denied", f"{', '.join(denied[:HOSTS_SHOWN])}{more}. To allow a host, run: {advise('allow')}")
        )
