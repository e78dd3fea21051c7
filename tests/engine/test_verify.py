"""Each check, with its subject broken."""

import json
from xml.etree import ElementTree

import pytest

from pibox.project.trust import as_approved
from pibox.project.workspace import Workspace
from pibox.system.engine import engine_on
from pibox.system.machine import HERE
from pibox.verify.probe import Subject
from pibox.verify.runner import verify
from tests.support.model import turn
from tests.support.packages import KIT, KIT_FILES, extension, simple, tool
from tests.support.project import AGENT, SETTINGS, docker, findings, package, run, run_options

OURS = ["/opt/pi-fork", "/opt/hooks", {"source": "/opt/notes", "extensions": []}, "/opt/loose/tools/one.ts"]
OURS += ["/opt/pi-aliases"]
QUICK = {"PIBOX_PROBE_TIMEOUT": "8"}


@pytest.mark.journey
def test_every_shape_of_package_shows_its_evidence(box):
    before = box.sh(f"cat {SETTINGS} {AGENT}/pibox/record.json")
    answer = box.json("verify")
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert all(each["loaded"] for each in answer["packages"])
    assert package(answer, "pi-fork")["tools"] == ["fork"]
    assert package(answer, "hooks")["hooks"] == ["tool_call"]
    assert (package(answer, "notes")["skills"], package(answer, "notes")["tools"]) == (["take-notes"], [])
    assert (package(answer, "loose")["path"], package(answer, "loose")["tools"]) == ("/opt/loose/tools/one.ts", ["one"])
    assert (package(answer, "linked")["tools"], package(answer, "linked")["skills"]) == (["todo"], ["linked"])
    assert package(answer, "pi-aliases")["commands"] == ["clear", "exit"]
    assert box.settings()["packages"] == OURS
    assert box.sh(f"cat {SETTINGS} {AGENT}/pibox/record.json") == before


@pytest.mark.journey
def test_a_model_is_offered_a_vendored_tool_and_gets_its_result(box):
    seen = turn(box, ("fork", {"task": "a review"}))
    assert "fork" in seen["offered"] and "unwanted" not in seen["offered"]
    assert seen["results"] == ["forked a review: true"]


@pytest.mark.journey
def test_a_text_search_passes_where_verify_fails(idle):
    """The package's name is also a key of its settings, which is all that a search for the name finds."""
    idle.seed({".pi/agent/settings.json": {"pi-fork": {"defaultEffort": "fast"}}})
    idle.pibox("up")
    assert package(idle.json("verify"), "pi-fork")["tools"] == ["fork"]
    assert idle.settings()["pi-fork"] == {"defaultEffort": "fast"}

    idle.put(SETTINGS, idle.settings() | {"packages": OURS[1:]})
    idle.sh(f"grep -q pi-fork {SETTINGS}")
    failed = findings(idle.json("verify", status=1), "fail")
    assert set(failed) == {("settings.registered", "pi-fork"), ("pi.loaded", "pi-fork")}
    assert "fork" not in turn(idle)["offered"]

    assert idle.json("up")["changes"] == ["register /opt/pi-fork"]
    idle.pibox("verify")


def test_a_package_with_hooks_only_and_no_expect_must_load(box):
    box.put(SETTINGS, {"packages": [entry for entry in OURS if entry != "/opt/hooks"]})
    answer = box.json("verify", status=1)
    assert ("pi.loaded", "hooks") in findings(answer, "fail")
    assert not package(answer, "hooks")["loaded"]


def test_pi_is_asked_even_where_the_entry_looks_right(box):
    """An earlier entry for a link to the package switches the package itself off."""
    box.sh("ln -s /opt/pi-fork ~/link")
    box.put(SETTINGS, {"packages": [{"source": "~/link", "extensions": []}, *OURS]})
    assert set(findings(box.json("verify", status=1), "fail")) == {("pi.loaded", "pi-fork")}


def test_a_package_that_the_user_switched_off_warns_unless_it_is_expected(box):
    box.put(SETTINGS, {"packages": [{"source": "/opt/hooks/", "autoload": False}, *OURS]})
    assert set(findings(box.json("verify"), "warn")) == {
        ("settings.registered", "hooks"),
        ("pi.loaded", "hooks"),
        ("places.entries", "places"),
    }
    box.put(SETTINGS, {"packages": [{"source": "/opt/pi-fork", "extensions": []}, *OURS]})
    assert "did not load the tool fork" in findings(box.json("verify", status=1), "fail")["pi.loaded", "pi-fork"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('throw new Error("no luck");', "no luck"),
        ('pi.on("session_start", () => { throw new Error("no luck"); });', "no luck"),
        ("await new Promise(() => {});", "never finishes loading"),
        ("process.exit(0);", "status 0"),
        ("setInterval(() => {}, 100); await new Promise(() => {});", "hung"),
        ('pi.on("session_start", () => { for (;;); });', "hung"),
    ],
)
def test_an_extension_that_spoils_the_start_is_named(box, body, words):
    box.sh("cat >/opt/hooks/extensions/gate.ts", root=True, input=extension(body))
    failed = findings(box.json("verify", status=1, env=QUICK), "fail")
    assert words in failed["pi.loaded", "hooks"]
    assert {subject for _, subject in failed} <= {"hooks", "pi"}
    assert box.sh("pgrep -fc '[c]li.js|^pi$' || true") == "0", "the probe leaves no pi behind"


def test_a_broken_extension_of_the_users_own_is_named(box):
    box.put(f"{AGENT}/extensions/mine.ts", extension("process.exit(0);"))
    answer = box.json("verify", status=1)
    assert f"{AGENT}/extensions/mine.ts" in findings(answer, "fail")["pi.starts", "pi"]
    assert ("pi.loaded", "hooks") in findings(answer, "unknown")


def test_a_tool_registered_twice_at_session_start_fails(box):
    box.put(f"{AGENT}/extensions/mine.ts", extension(f'pi.on("session_start", () => {{ {tool("one")} }});'))
    message = findings(box.json("verify", status=1), "fail")["pi.no_conflict", "pi"]
    assert "mine.ts" in message and "loose" in message


def test_the_probe_has_no_keys_and_no_model(box):
    spy = """pi.on("session_start", (_, ctx) => fs.writeFileSync("seen.json",
        JSON.stringify([ctx.model.provider, process.env.ANTHROPIC_API_KEY ?? null, process.env.PI_OFFLINE])));"""
    box.put(f"{AGENT}/extensions/spy.ts", extension(spy, 'import fs from "node:fs";'))
    box.put(f"{AGENT}/auth.json", {"anthropic": {"type": "api_key", "key": "stored"}})
    box.put(SETTINGS, box.settings() | {"defaultProvider": "anthropic"})
    box.configure(KIT + '[box]\npass_env = ["ANTHROPIC_API_KEY"]')
    box.pibox("verify", env={"ANTHROPIC_API_KEY": "secret"})
    assert json.loads((box.root / "seen.json").read_text()) == ["pibox-probe", None, "1"]


def test_the_system_checks_fail_when_broken(box):
    box.sh(
        """
        mkdir -p /opt/hooks/node_modules/@earendil-works/pi-coding-agent
        chmod o+w /opt/notes
        rm /usr/bin/rg
        echo /home/developer/.cargo >/opt/pibox/baked-in-home
        sed -i s/^developer:/someone:/ /etc/passwd
        """,
        root=True,
    )
    box.configure(KIT, simple("pi-fork", tool("fork")))
    box.put(SETTINGS, {"packages": [*OURS, None]})
    failed = {name: message for (name, _), message in findings(box.json("verify", status=1), "fail").items()}
    assert "/opt/hooks/node_modules" in failed["system.one_pi"]
    assert "/opt/notes" in failed["system.vendored"]
    assert "rg" in failed["system.programs"]
    assert ".cargo" in failed["system.home_not_baked"]
    assert "someone" in failed["system.user"]
    assert "out of date for pi-fork" in failed["system.locked"]
    assert "packages[5] is null" in failed["settings.valid"]
    box.pibox("lock")
    assert (
        "not built with the locked pi-fork" in findings(box.json("verify", status=1), "fail")["system.locked", "system"]
    )


def test_the_ownership_check_fails_when_broken(idle):
    """Root can write anything, so this box has another user than the tests'."""
    docker("run", "--detach", f"--name={idle.container}", *run_options(1234, 1234), idle.image, "sleep", "600")
    target = engine_on(HERE).exec_as((1234, 1234), idle.container)
    target.run("true")
    idle.sh(f"echo {{}} >{AGENT}/auth.json", root=True)
    proof = verify(Subject(target, 1234, 1234), as_approved(Workspace(idle.root, idle.root / "pibox.toml")), {}, [])
    assert f"{AGENT}/auth.json" in findings(vars(proof), "fail")["system.ownership", "system"]


def test_the_users_checks_and_the_junit_file(box):
    checks = {
        "true": ("jq", '.theme == "light"'),
        "truthy": ("jq", ".theme"),
        "twice": ("jq", "true, true"),
        "nothing": ("jq", "empty"),
        "throws": ("jq", ".theme + 1"),
        "reads the host": ("jq", "env.KEY // $ENV.KEY"),
        "runs": ("run", 'test -f pibox.toml && test -z "$KEY"'),
        "in a pipe": ("run", "no-such-program | cat"),
        "exits": ("run", "echo because; exit 3"),
    }
    tables = "".join(f"[[checks]]\nname = '{name}'\n{kind} = '{text}'\n" for name, (kind, text) in checks.items())
    box.configure(KIT + '[box]\npass_env = ["KEY"]\n' + tables, KIT_FILES)
    answer = box.json("verify", "--junit", "out/report.xml", status=1, env={"KEY": "host-secret"})
    failed = {subject: message for (_, subject), message in findings(answer, "fail").items()}
    assert set(failed) == set(checks) - {"true", "runs"}
    assert "status 3. because" in failed["exits"]
    assert "host-secret" not in json.dumps(answer)
    suite = ElementTree.parse(box.root / "out/report.xml").find("testsuite")
    assert {case.get("name") for case in suite if case.find("failure") is not None} == set(failed)
    assert int(suite.get("tests")) == len(answer["checks"])


def test_a_box_that_cannot_be_asked_never_passes(idle):
    assert idle.json("verify", status=3)["error"]["code"] == "box-absent"
    idle.pibox("up")
    idle.pibox("verify", "--junit", "report.xml")
    docker("stop", idle.container)
    assert idle.json("verify", "--junit", "report.xml", status=3)["error"]["code"] == "box-stopped"
    assert ElementTree.parse(idle.root / "report.xml").find("testsuite").get("errors") == "1"
    assert idle.json("status")["state"] == "stopped"


def test_a_box_that_stops_during_verify_gives_unknown(box):
    box.configure(
        KIT
        + "[[checks]]\nname = 'stop'\nrun = 'pkill -f sleep.infinity$; sleep 30'\n"
        + "[[checks]]\nname = 'after'\nrun = 'true'\n"
    )
    assert set(findings(box.json("verify", status=3), "unknown")) == {
        ("config.custom", "stop"),
        ("config.custom", "after"),
    }
    assert run("docker", "exec", box.container, "true", status=None).returncode


def test_what_pi_drops_or_renames_and_a_stale_box_are_warnings(box):
    box.put(f"{AGENT}/skills/bare/SKILL.md", "---\nname: bare\n---\nIt has no description.")
    box.put(f"{AGENT}/extensions/mine.ts", extension('pi.registerCommand("clear", { handler() {} });'))
    warnings = findings(box.configure(KIT + "[box]\nenv.A = 'b'").json("verify"), "warn")
    assert "bare/SKILL.md: description" in warnings["pi.warnings", "pi"]
    assert "/clear is registered by both" in warnings["pi.warnings", "pi"]
    assert "out of date" in warnings["system.locked", "system"]


def test_what_spoils_pi_beside_its_packages(box):
    box.put(SETTINGS, box.settings() | {"shellPath": "/opt/homebrew/bin/bash"})
    box.sh(f"cd {AGENT}; echo '{{bad' | tee auth.json >models.json")
    answer = box.json("verify", status=1)
    assert set(findings(answer, "fail")) == {("system.shell", "system")}
    warnings = findings(answer, "warn")
    assert "auth.json" in warnings["system.logins", "system"] and "models.json" in warnings["pi.warnings", "pi"]
