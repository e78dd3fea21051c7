"""A run with no box: the real parcel, runner, delivery and fetch, in folders, with a stand-in for pi."""

import io
import os
import sys
import time
from contextlib import chdir, nullcontext
from unittest import mock

from pibox.features.runs import delivery, submission
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Records, Run, RunBatch
from pibox.project.workspace import Workspace
from pibox.targets.box.repository import Repository
from pibox_entry.runs import clone, commands, leftovers
from pibox_entry.runs.folder import RunFolder, Task
from pibox_entry.runs.runner import Runner
from tests.support.project import run

WHO = {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
# It runs the script that the test has for this attempt, and notes each prompt in its transcript.
PI = f"""#!{sys.executable} -IS
import json, os, subprocess, sys
sessions = sys.argv[sys.argv.index("--session-dir") + 1]
os.makedirs(sessions, exist_ok=True)
def send(**event): print(json.dumps(event), flush=True)
for command in map(json.loads, sys.stdin):
    send(type="response", command=command["type"], success=True, data={{}})
    if command["type"] == "prompt":
        with open(f"{{sessions}}/0.jsonl", "a") as file:
            print(json.dumps(command["message"]), file=file)
        subprocess.run(["sh", "-ec", os.environ["SCRIPT"]], stdout=sys.stderr, check=True)
        usage = {{"input": 1, "output": 1, "cost": {{"total": 1}}}}
        send(type="message_end", message={{"role": "assistant", "usage": usage, "stopReason": "stop"}})
        send(type="agent_settled")
"""


def sh(folder, script):
    return run("sh", "-ec", script, cwd=folder, env=os.environ | WHO).stdout.strip()


class RunInFolders:
    def __init__(self, root, folder, *, checks=(), on_create="", **limits):
        self.workspace, self.folder, self.on_create = Workspace(root, None), folder, on_create
        self.repository, self.records = Repository.of(self.workspace), Records(self.workspace)
        (folder / "bin").mkdir()
        (folder / "bin/pi").write_text(PI)
        (folder / "bin/pi").chmod(0o755)
        fields = {"pi_arguments": [], "timeout": 60, "max_cost": None, "jobs": 1, "host": None, "engine": "", **limits}
        order = RunBatch(id="0", base=self.repository.commit_of("HEAD"), checks=[*checks], **fields)
        self.run = self.records.save(Run(name="x", prompt="The task", order=order, created=time.time()))

    def to_its_end(self, *scripts):
        """Each attempt of the agent runs the next script."""
        while not self.run.has_ended:
            self.phase(scripts[min(self.run.progress.attempts, len(scripts)) - 1])
        return self.run

    def task(self, parcel_file):
        run, start = self.run, self.run.tip or self.run.order.base
        (parcel := Parcel(self.repository, start)).require_complete(is_confined=False)
        sources = submission.write_parcel(parcel, parcel_file, self.records, run)
        order = run.order.model_dump(include=set(Task._fields))
        fields = {"ignored": ["*.log"], "author": self.repository.author(), "record": run.progress.model_dump()}
        return Task(branch=run.branch, prompt=run.prompt, sources=sources, **order, **fields)

    def box(self, name, task, parcel_file):
        tree, state = self.folder / name / "clone", RunFolder(str(self.folder / name / "state"))
        os.makedirs(state.path)
        state.set_task(task)
        with parcel_file.open("rb") as parcel:
            clone.create(str(tree), state, parcel)
        return tree, state

    def work(self, tree, state, script):
        sh(tree, self.on_create)
        variables = {**WHO, "SCRIPT": script, "PATH": f"{self.folder}/bin:{os.environ['PATH']}"}
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(leftovers, "living", set),  # or it would end the other processes of this machine
            chdir(tree),
        ):
            Runner(state).carry_out()

    def delivery(self, tree, state, **options):
        commands.collect(state, str(tree), "/nonexistent", delivered := io.BytesIO(), **options)
        return delivered.getvalue()

    def fetch(self, delivered):
        source = delivery.WorkSource(lambda: nullcontext(io.BytesIO(delivered)))
        self.run, is_done = delivery.fetch(self.workspace, self.records, self.run, source, "stopped", "")
        self.run = self.records.advance(self.run) if is_done else self.run

    def phase(self, script):
        parcel, start = self.folder / "parcel", self.run.tip or self.run.order.base
        tree, state = self.box(str(self.run.progress.phases), self.task(parcel), parcel)
        self.run = self.records.save(self.run, state="running", before=self.run.progress, start=start)
        self.work(tree, state, script)
        self.fetch(self.delivery(tree, state))

    def left_behind(self):
        return {each.what: each.why.partition("run: ")[2] for each in self.run.left_behind}
