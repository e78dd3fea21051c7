"""A project with a namespace of its own on the real cluster."""

import json

from devtools.cluster import CONTEXT
from tests.support.project import write_files

ON = ("--cluster", "work")


class OnCluster:
    def __init__(self, project, cluster):
        self.project, self.cluster, self.namespace = project, cluster, cluster.new_namespace()
        project.env |= cluster.environment
        write_files(project.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
        write_files(project.root, {"work.txt": "one\n", ".gitignore": "*.log\npibox.local.toml\n"})
        project.git("init", "--quiet", "--initial-branch=main")
        self.commit()
        self.configure()

    def commit(self):
        self.project.git("add", "--all")
        self.project.git("commit", "--quiet", "--message=change")
        return self.project.git("rev-parse", "HEAD")

    def configure(self, text="", **keys):
        table = {"context": CONTEXT, "namespace": self.namespace, "image": f"{self.cluster.registry}/box", **keys}
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        self.project.local(f"{text}\n[clusters.work]\n{lines}")

    def pibox(self, command, *arguments, **options):
        return self.project.pibox(command, *ON, *arguments, **options)

    def json(self, command, *arguments, **options):
        return self.project.json(command, *ON, *arguments, **options)

    def start(self, command, *arguments, **options):
        return self.project.start(command, *ON, *arguments, **options)

    def sh(self, script, **options):
        return self.pibox("exec", "--", "sh", "-ec", script, **options).stdout.strip()

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def items(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))["items"]

    def names(self, kinds="jobs,statefulsets,pods,services,secrets,persistentvolumeclaims"):
        return self.kubectl("get", kinds, "--output=name").split()

    def in_pod(self, pod, script, **options):
        """Around pibox."""
        return self.kubectl("exec", pod, "--container=box", "--", "sh", "-ec", script, **options)

    def is_ready(self, pod):
        jsonpath = "--output=jsonpath={.status.containerStatuses[0].ready}"
        return self.kubectl("get", "pod", pod, jsonpath, check=False) == "true"

    def recording_kubectl(self):
        """Returns a file that gets a line for each call of kubectl."""
        calls = self.project.home / "calls"
        script = f'#!/bin/sh\nprintf "%s" "$*" | tr "\\n" " " >>{calls}; echo >>{calls}\n'
        write_files(self.project.home, {"bin/kubectl": f'{script}exec {self.cluster.folder}/bin/kubectl "$@"\n'})
        (self.project.home / "bin/kubectl").chmod(0o755)
        self.project.env["PATH"] = f"{self.project.home}/bin:{self.project.env['PATH']}"
        return calls

    def remove(self):
        self.kubectl("delete", "jobs,statefulsets", "--all", "--wait=false")
        self.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
