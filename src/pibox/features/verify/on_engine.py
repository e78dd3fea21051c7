"""`verify --container`: checks a container that another tool has started."""

from pibox.features.verify.verify import host_facts
from pibox.project import trust
from pibox.project.workspace import Workspace
from pibox.targets.container import verification
from pibox.verify.runner import VerifyReport


def verify_container(workspace: Workspace, name: str) -> VerifyReport:
    project = trust.as_approved(workspace)
    return verification.verify_container(project, host_facts(project), name)
