"""`compare`, with real pi, a model that does as it is told, and a package with a known effect."""

import json
import signal

from tests.support.packages import extension, hook, simple, tool
from tests.support.project import AGENT, docker, write_files
from tests.support.servers import eventually

# It costs two more replies, calls its own tool, and does what the check wants.
HELPER = simple(
    "helper",
    tool("read") + hook("input", 'return { action: "transform", text: `${event.text} ;; read /x ;; touch made` }'),
)


def what_is_the_users(project):
    files = {file.name: file.read_bytes() for file in project.root.glob("pibox.*")}
    return files, project.git("for-each-ref"), project.git("status", "--short")


def left_over(project):
    listed = docker("ps", "--all", "--format={{.Names}}").split() + docker("volume", "ls", "--quiet").split()
    return [each for each in listed if each.startswith(project.volume.removesuffix("-home")) and "-run." in each]


def test_planted_effects_are_found_across_an_interruption(repository, model):
    write_files(repository.root, HELPER)
    write_files(repository.home, {"tasks": "true\n"})
    before = what_is_the_users(repository)
    flags = ["--with=./helper", "--tasks", repository.home / "tasks", "--check=test -e made", "--count=7", "--yes"]
    with repository.start("compare", *flags, "--max-cost=2") as process:
        eventually(lambda: len(model.requests) >= 14, 300)
        process.send_signal(signal.SIGINT)
        assert "box was" not in process.communicate(timeout=120)[1] and process.returncode == 130
    assert left_over(repository) == []

    done = repository.pibox("compare", *flags, "--max-cost=2", "--json")
    answer = json.loads(done.stdout)
    assert "so far" in done.stderr and answer["spent"] <= len(model.requests) / 100 + 1e-6
    assert (answer["pairs"], answer["calls"], answer["left_out"]) == (7, 7, 0)
    for name, truth in (("passed", 1), ("cost", 0.02), ("tokens", 2000)):
        assert answer[name]["verdict"] == "higher"
        assert answer[name]["low"] - 1e-6 <= truth <= answer[name]["high"] + 1e-6
    asked = len(model.requests)
    said = repository.pibox("compare", *flags).stdout
    assert "+100% to +100%" in said and "says nothing about any other" in said and len(model.requests) == asked
    assert what_is_the_users(repository) == before
    assert (repository.json("runs")["runs"], left_over(repository)) == ([], [])


def test_a_package_that_is_there_is_no_change_and_neither_is_one_with_another_copy(repository):
    repository.seed({".pi/agent/extensions/mine.ts": extension(tool("fork"))})
    flags = ["--without=pi-fork", "--tasks=work.txt", "--yes"]
    assert "still has the tool fork" in repository.pibox("compare", *flags, status=2).stderr
    flags = ["--with=npm:pi-aliases@1.0.7", "--tasks=work.txt", "--yes"]
    assert "already has pi-aliases" in repository.pibox("compare", *flags, status=2).stderr


def test_the_cap_holds_and_a_model_that_is_down_counts_for_neither_side(repository, model):
    write_files(repository.home, {"tasks": "true ;; forever\n", "short": "true\n"})
    flags = ["--set=box.env.A=b", "--tasks", repository.home / "tasks", "--count=2", "--jobs=2", "--yes"]
    answer = repository.json("compare", *flags, "--max-cost=0.15")
    assert answer["spent"] == len(model.requests) / 100 <= 0.15
    assert answer["pairs"] and answer["passed"]["after"] == 0 and answer["cost"]["verdict"] == "unclear"

    again = repository.pibox("compare", *flags, "--max-cost=0.65", "--json")
    assert "every run is made again" in again.stderr and json.loads(again.stdout)["cost"]["before"] > 0.06

    broken = model.pi_files()["models.json"]
    broken["providers"]["obedient"]["baseUrl"] = "http://127.0.0.1:9"
    settings = model.pi_files()["settings.json"] | {"retry": {"enabled": False}}
    repository.seed({".pi/agent/models.json": broken, ".pi/agent/settings.json": settings})
    flags = ["--set=box.env.A=b", "--tasks", repository.home / "short", "--count=1", "--yes"]
    answer = repository.json("compare", *flags, status=1)
    assert (answer["pairs"], answer["left_out"]) == (0, 2)


def test_a_setting_replaces_the_users_own_on_one_side_for_the_task_of_an_earlier_run(repository, model):
    repository.seed({".pi/agent/settings.json": model.pi_files()["settings.json"] | {"theme": "mine"}})
    task = f"jq -r .theme {AGENT}/settings.json >theme"
    repository.pibox("run", task, "--name=earlier", "--check=grep -x dark theme", status=1)
    flags = ["--count=1", "--max-cost=1", "--yes"]
    answer = repository.json("compare", "--set=settings.theme=dark", "--runs", "earlier", *flags)
    assert (answer["passed"]["before"], answer["passed"]["after"], answer["calls"]) == (0, 1, None)
    assert json.loads(repository.on_volume(f"cat {AGENT}/settings.json"))["theme"] == "mine"


def test_an_upgrade_is_on_one_side_and_moves_no_pin(repository):
    config = repository.root / "pibox.toml"
    config.write_text(config.read_text().replace('"1.10.0"', '"^1.10.0"'))
    repository.pibox("lock")
    lock, check = repository.lock.read_text(), "--check=grep -xF 1.10.0 version"
    write_files(repository.home, {"tasks": "pi --version >version\n"})
    answer = repository.json("compare", "--upgrade", "--tasks", repository.home / "tasks", check, "--count=1", "--yes")
    assert (answer["passed"]["before"], answer["passed"]["after"], repository.lock.read_text()) == (1, 0, lock)
