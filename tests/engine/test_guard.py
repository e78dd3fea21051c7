"""The guard beside a real box. `Project.sh` reaches the box around pibox, so no pibox command is attached."""

import pytest

from tests.support.project import docker, write_files
from tests.support.servers import eventually


@pytest.fixture
def repo(repository):
    repository.git("config", "core.pager", "less")
    repository.pibox("up")
    repository.agent = lambda script: repository.sh(f"cd {repository.root}; {script}")
    repository.has = lambda text: text in repository.git("config", "--local", "--list")
    return repository


def guard_of(box):
    return docker("inspect", '--format={{index .Config.Labels "dev.pibox.guard-id"}}', box.container)


def states(box):
    return {line.split()[1][0] for line in docker("top", box.container, "-o", "pid,stat").splitlines()[1:]}


@pytest.mark.journey
def test_the_agents_settings_work_in_the_box_and_not_on_the_host(repo):
    husky = "mkdir -p .husky/_; echo 'touch hooked' >.husky/_/pre-commit; chmod +x .husky/_/*"
    husky += "; timeout 20 sh -c 'until git config core.hooksPath .husky/_; do :; done'"  # the guard has the lock
    repo.agent(
        f"git config core.fsmonitor 'touch {repo.home}/ran # hunter2'; {husky}; chmod 555 .git; kill -9 1 || true"
    )
    eventually(lambda: not (repo.has("fsmonitor") or repo.has("husky")))
    repo.agent("chmod 755 .git")
    repo.git("commit", "--allow-empty", "--message=Outside")
    assert not (repo.home / "ran").exists() and not (repo.root / "hooked").exists() and repo.has("core.pager=less")

    work = "git init -q --bare /tmp/there; git remote add origin /tmp/there; git commit -qm In --allow-empty"
    said = repo.pibox("exec", "--", "sh", "-ec", f"{work}; git push -qu origin main; sleep 1").stderr
    changed = [f"{key} in .git/config" for key in ("core.fsmonitor", "core.hookspath", "remote.origin.url")]
    assert all(name in said for name in changed) and "hunter2" not in said
    assert (repo.root / "hooked").exists() and repo.has("branch.main.remote=origin")
    assert "warning" not in repo.pibox("exec", "true").stderr

    repo.pibox("recreate")
    assert sorted(repo.json("status")["git_changed"]) == changed == sorted(repo.json("trust")["git"])
    repo.agent("git config pull.rebase true; sleep 1")
    assert repo.has("core.hookspath=.husky/_") and repo.json("status")["git_changed"] == []

    def is_kept_from_the_host():  # a change that meets the box's health check is set aside
        repo.git("config", "alias.mine", "status")
        return repo.json("status")["git_changed"] == [] and repo.has("alias.mine")

    eventually(is_kept_from_the_host)


def test_a_setting_that_keeps_coming_back_pauses_the_box_and_its_services(repo):
    plant = "while sleep 0.2; do git config core.fsmonitor evil; done"
    repo.local(f'[services.own]\nrun = "until [ -e go ]; do sleep 0.1; done; {plant}"\n').pibox("up")
    docker("exec", "--detach", repo.container, "sleep", "600")
    write_files(repo.root, {"go": ""})
    eventually(lambda: states(repo) == {"T"} and not repo.has("evil"))
    assert repo.json("status")["state"] == "paused"
    assert "core.fsmonitor in .git/config kept coming back" in repo.pibox("exec", "true", status=125).stderr
    repo.pibox("trust", "up")
    assert "T" not in states(repo) and repo.has("evil")

    docker("exec", "--detach", f"--workdir={repo.root}", repo.container, "sh", "-c", plant.replace("evil", "other"))
    eventually(lambda: states(repo) == {"T"})
    repo.local("").pibox("recreate")
    assert repo.json("up")["state"] == "running" and not repo.has("other")


def test_the_box_never_runs_without_its_guard(repo):
    docker("stop", repo.container)
    docker("start", repo.container)
    repo.agent("git config core.fsmonitor evil")
    eventually(lambda: not repo.has("evil"))

    docker("pause", guard := guard_of(repo))
    repo.agent("git config core.editor evil")
    docker("kill", guard)
    eventually(lambda: docker("inspect", "--format={{.State.Running}}", repo.container) == "false")
    docker("start", repo.container, status=1)
    assert repo.json("up")["state"] == "running" and not repo.has("evil")

    docker("rm", "--force", guard)
    assert repo.json("up")["state"] == "running" and guard_of(repo) != guard
    repo.pibox("down")
    assert not docker("ps", "--all", "--quiet", f"--filter=name={repo.container}")


def test_a_repository_in_a_mount_is_guarded_too(repository):
    repository.git("init", "--quiet", library := repository.home / "library")
    repository.local('[box]\nmounts = ["~/library:/library"]\n').pibox("up")
    repository.sh("cd /library; git config alias.x '!echo in the box'; echo evil >.git/hooks/pre-commit")
    eventually(lambda: "alias" not in repository.git("-C", library, "config", "--local", "--list"))
    eventually(lambda: not (library / ".git/hooks/pre-commit").exists())
    assert repository.sh("cd /library; git x") == "in the box"
