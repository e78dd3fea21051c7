"""One way to drive a box, a native install and a host, and the converge cases that hold on each."""

import json
import os
import posixpath
import shlex
import signal

import pytest

from tests.support.model import turn
from tests.support.packages import AWKWARD, KIT, declare, extension, hook, simple, tool
from tests.support.project import findings, package, run
from tests.support.terminal import Terminal


class Target:
    def __init__(self, project, flags, sh, opt):
        """`sh` runs a script in the user's home there, around pibox."""
        self.project, self.flags, self.sh, self.opt = project, flags, sh, opt

    def pibox(self, command, *arguments, **options):
        return self.project.pibox(command, *self.flags, *arguments, **options)

    def json(self, command, *arguments, **options):
        return self.project.json(command, *self.flags, *arguments, **options)

    def put(self, files):
        for path, content in files.items():
            text = content if isinstance(content, str) else json.dumps(content)
            self.sh(f"mkdir -p {shlex.quote(posixpath.dirname(path))}; cat >{shlex.quote(path)}", input=text)

    def settings(self):
        return json.loads(self.sh(f"cat {SETTINGS}"))

    def start_over(self):
        self.sh("rm -rf .pi/agent/* dotfiles src")


WITH_KEY = KIT + '[box]\npass_env = ["THE_KEY"]\n'
SETTINGS = ".pi/agent/settings.json"
RECORD = ".pi/agent/pibox/record.json"


class ConvergeCases:
    """A subclass has a `target` on which the kit is set up."""

    @pytest.fixture(autouse=True)
    def _an_empty_agent_folder(self, target):
        target.start_over()
        yield
        target.start_over()

    def test_a_name_that_is_also_a_settings_key(self, target):
        target.put({SETTINGS: {"pi-fork": {"defaultEffort": "fast"}}})
        planned, up = target.json("up", "--dry-run"), target.json("up")
        assert f"register {target.opt}/pi-fork" in up["changes"] and planned["changes"] == up["changes"]
        assert target.json("up")["changes"] == []
        assert turn(target, ("fork", {"task": "x"}))["results"] == ["forked x: true"]
        settings = target.settings()
        assert (settings["pi-fork"], settings["theme"]) == ({"defaultEffort": "fast"}, "light")
        assert target.sh("cat .pi/agent/AGENTS.md") == "Be brief."

        settings["packages"].remove(f"{target.opt}/pi-fork")
        target.put({SETTINGS: settings})
        failed = findings(target.json("verify", status=1), "fail")
        assert set(failed) == {("settings.registered", "pi-fork"), ("pi.loaded", "pi-fork")}

    def test_other_copies_and_the_users_own_choices(self, target):
        theirs = ["npm:pi-fork@1.0.0", "../../src/fork", "/gone"]
        files = {SETTINGS: {"packages": theirs}, ".pi/agent/extensions/todo.ts": extension(tool("todo"))}
        for folder in (".pi/agent/npm/node_modules/pi-fork/", "src/fork/"):
            files |= simple("pi-fork", tool("fork", '"the old copy"'), folder=folder)
        target.put(files)
        notes = " ".join(target.json("up")["notes"])
        assert all(named in notes for named in (*theirs, "todo.ts"))
        target.put({SETTINGS: target.settings() | {"theme": "mine"}})
        target.sh("mv .pi/agent/extensions/watch.ts .pi/agent/extensions/watch.ts.off")
        assert target.json("up")["changes"] == []
        answer = target.json("verify")
        assert (package(answer, "pi-fork")["tools"], package(answer, "linked")["tools"]) == (["fork"], ["todo"])
        assert "watch" in findings(answer, "warn")["links.loaded", "linked"]
        target.sh(shlex.join(["ls", *files]))
        assert target.json("settings", "--reset", "theme")["changes"] == ['reset theme to "light" (it was "mine")']

    def test_usage_and_doctor_read_its_files(self, target):
        target.put({".pi/agent/auth.json": {"groq": {"type": "api_key", "key": "gsk-stored"}}})
        target.pibox("up")
        turn(target, ("todo", {}))
        counted = {tool.pop("name"): tuple(tool.values()) for tool in target.json("usage")["tools"]}
        assert (counted["todo"], counted["fork"]) == (("linked", 1, 0, True), ("pi-fork", 0, 0, True))
        said = target.pibox("doctor").stdout
        assert "the key in auth.json" in said and "gsk-stored" not in said

    def test_a_turn_runs_on_a_copy(self, target):
        body = 'process.getBuiltinModule("fs").writeFileSync(`${process.env.HOME}/made`, ""); throw new Error("mine")'
        target.put({".pi/agent/extensions/mine.ts": extension(hook("turn_end", body))})
        target.pibox("up")
        ((where, message),) = findings(target.json("verify", "--turn", status=1), "fail").items()
        assert where == ("pi.turn", "pi") and "mine.ts: Its turn_end hook threw Error: mine" in message
        assert package(target.json("cost"), "pi-fork")["prompt_tokens"] > 0
        target.sh("test ! -e made && ! ls -d .local/share/pibox/native/scratch/trial-*")

    def test_settings_that_pi_would_ignore(self, target):
        text, place = '{\n  // mine\n  "a": 1\n}', "line 2, column 3"
        target.put({SETTINGS: text})
        for command in ("up", "status"):
            assert place in target.json(command, status=1)["error"]["message"]
        failed = findings(target.json("verify", status=1), "fail")
        assert place in failed["settings.valid", "settings"] and place in failed["system.ready", "system"]
        assert target.pibox("shell", "-c", f"cat ~/{SETTINGS}").stdout == text
        # A pod that is not ready keeps trying by itself, and would write during the next test.
        target.put({SETTINGS: {"a": 1}})
        target.pibox("up")
        assert target.settings()["a"] == 1 and f"{target.opt}/hooks" in target.settings()["packages"]

    def test_a_dotfiles_link_with_a_bom_and_crlf(self, target):
        target.put({"dotfiles/settings.json": '\ufeff{\r\n  "mine": 1.0\r\n}\r\n'})
        target.sh(f"ln -sf ../../dotfiles/settings.json {SETTINGS}")
        target.pibox("up")
        assert f"{target.opt}/hooks" in target.settings()["packages"]
        target.sh(f"""test -L {SETTINGS}; grep -q "$(printf '"mine": 1.0,\\r')" dotfiles/settings.json""")

    def test_a_dropped_package_goes_only_where_the_record_names_it(self, target):
        config, lock = target.project.root / "pibox.toml", target.project.lock
        before, locked, hooks = config.read_text(), lock.read_text(), f"{target.opt}/hooks"
        target.pibox("up")
        try:
            config.write_text(before.replace(declare("hooks"), ""))
            assert target.json("up")["changes"] == [f"unregister {hooks}"]
            target.put({SETTINGS: {"packages": [hooks]}, RECORD: '{"format": 99}'})
            assert "newer pibox" in " ".join(target.json("up")["notes"])
            assert {hooks, f"{target.opt}/pi-fork"} < set(map(str, target.settings()["packages"]))
            assert target.sh(f"cat {RECORD}") == '{"format": 99}'
        finally:
            config.write_text(before)
            lock.write_text(locked)


class SessionCases:
    def test_streams_arguments_and_status_are_the_commands_own(self, target):
        blob = bytes(range(256)) * 4096
        script = 'cat; printf "%s|" "$@" >&2; exit 255'
        words = [AWKWARD, "", "two\nlines", "!x %s \\\\", "--host"]
        done = target.pibox("exec", "--", "sh", "-c", script, "sh", *words, input=blob, text=False, status=255)
        errors = done.stderr.decode().removesuffix("command terminated with exit code 255\n")  # which kubectl adds
        assert done.stdout == blob and errors.endswith("".join(f"{word}|" for word in words))
        assert "Welcome" not in done.stderr.decode() and "mail" not in done.stderr.decode()
        assert target.pibox("pi", "--version").stdout == "1.10.0\n"
        target.pibox("exec", "no-such-command", status=127)
        target.pibox("exec", "--", "bash", "-l", "-c", "shopt -q login_shell")

    def test_a_pi_has_checkpoints_however_it_is_started(self, target):
        assert "The agent changed no file" in target.pibox("pi", "-p", "hi", status=1).stderr
        target.pibox("exec", "--", "sh", "-c", "echo old >undone; pi -p hi; echo new >undone")
        assert "modified  you    undone" in target.pibox("diff", "--all", "--stat").stdout
        target.pibox("undo", "--all", "--yes", "--", "undone")
        assert target.pibox("exec", "--", "sh", "-c", "cat undone; rm undone").stdout == "old\n"
        target.sh("rm -rf .local/share/pibox/snapshots")  # those of a native install, which an uninstall would keep

    def test_a_key_is_passed_and_is_in_no_argv(self, target):
        key = f"sk-{os.urandom(8).hex()} 'a' \"b\" $c\nd"
        seconds = 600 + os.getpid()
        script = f'printf "%s\\0" "$THE_KEY"; exec sleep {seconds}'
        with target.project.start("exec", *target.flags, "sh", "-c", script, env={"THE_KEY": key}) as command:
            assert command.stdout.read(len(key) + 1) == f"{key}\0"
            assert key[:19] not in run("ps", "-eww", "-o", "args").stdout
            assert target.sh(f"grep -rl {key[:19]} /dev/shm 2>/dev/null || true") == ""
            command.terminate()
            assert command.wait(60) == 128 + signal.SIGTERM
        assert f"sleep {seconds}" not in run("ps", "-eww", "-o", "args").stdout.splitlines()

    def test_a_terminal(self, target):
        script = 'trap "exit 7" INT; stty size; echo "é $TERM"; read line; echo "got $line"'
        script += '; while :; do echo "[$(stty size)]"; sleep 0.1; done'
        with Terminal(target.project, "exec", *target.flags, "sh", "-c", script) as terminal:
            assert "40 120" in terminal.expect("é xterm-256color")
            terminal.type("~.\n")
            terminal.expect("got ~.")
            terminal.drag_to(50, 100)
            terminal.type("\x03")
            assert terminal.status() == 7
