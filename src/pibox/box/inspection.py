"""The commands that only look."""

from pibox import trust
from pibox.box import covers, creation
from pibox.box.spec import Spec
from pibox.box.ssh_setup import host_obstacle
from pibox.box.starting import keys_of
from pibox.box.state import Status, converge, existing_box, find_box
from pibox.config.project import Project, load_project
from pibox.errors import Unreachable
from pibox.image.build import current_image
from pibox.lock.pair import current_lock
from pibox.lock.update import outdated
from pibox.seal.upstreams import PROXY_PORT
from pibox.ssh import bundle
from pibox.targets.container import host_ids
from pibox.verify import Confinement, Proof, SshWanted, verify
from pibox.workspace import Workspace


def status(workspace: Workspace) -> Status:
    project = load_project(workspace)
    box, image = find_box(workspace.name), current_image(project)
    named = {"id": image.id, "tag": image.tag} if image else None
    if box is None:
        return Status(workspace, None, project.volume, False, named, {})
    stale = image is None or not Spec(project, image).describes(box)
    found = Status.of(workspace, box, converge(box, "plan") if box.running else {}, stale=stale)
    if box.running and not stale:
        found = found.noting(
            [f"on_create has yet to run: {each}" for each in creation.pending(project, box).values()], []
        )
    return found if stale else found._replace(image=named)


def verify_box(workspace: Workspace, *, connect: bool = False) -> Proof:
    project = load_project(workspace)
    lock = current_lock(project)
    uid, gid = host_ids()
    box, image = existing_box(workspace, running=True), current_image(project)
    if box.label("folder") != workspace.folder_id:
        raise Unreachable(
            "box-stale", f"{workspace.folder} was replaced, and the box still has the old one.", "Run: pibox up"
        )
    stale = image is None or not Spec(project, image).describes(box)
    target = box.target._replace(uid=uid, gid=gid, workdir=str(workspace.folder))
    ssh = SshWanted(
        configs=bundle.survey(bundle.spec_of(project)).configs,
        agent=project.ssh.keys == "agent",
        host_access=project.ssh.host_access,
        connect=connect,
        host_obstacle=host_obstacle(project, box) if connect else None,
    )
    uncreated = [] if stale else list(creation.pending(project, box).values())
    return verify(
        target,
        project,
        lock,
        outdated(project, lock),
        stale=stale,
        ssh=ssh,
        uncreated=uncreated,
        confinement=_confinement(project),
    )


def _confinement(project: Project) -> Confinement:
    hidden = covers.look(project.workspace, [], project.hidden).masked if project.hidden else []
    if not project.config.seal:
        return Confinement(hidden)
    keys = keys_of(project)
    # A key_env or env_file that the agent chose must not have a secret of the host's looked for.
    known = keys.for_gateway() if trust.is_approved(project) else {}
    return Confinement(hidden, {"proxy_port": PROXY_PORT, "key_names": keys.sealed}, known)
