"""`pibox login`, with real pi against a mock of each login, which accepts a refresh token once."""

import json
import time
from contextlib import ExitStack
from urllib.parse import parse_qsl

import pytest

from tests.support.internet import ACCOUNT, Internet
from tests.support.project import AGENT, docker, findings, run, write_files
from tests.support.replies import WORDS
from tests.support.sealed import assert_nowhere, comparable, inside, talk
from tests.support.servers import eventually
from tests.support.terminal import Terminal

BOTH = "[seal.providers.anthropic]\nlogin = true\n[seal.providers.openai-codex]\nlogin = true\n"
ASK = "curl -s -d '{}' -H 'X-Plain: 1' http://127.0.0.1:18129/anthropic/api.anthropic.com/v1/messages"


@pytest.fixture(scope="module")
def internet():
    with Internet("127.0.0.1") as running:
        yield running


@pytest.fixture(scope="module")
def user(projects, trusting, internet):
    """One user for the module, because each user has an image for their logins."""
    made = projects().copy_of(trusting)
    made.image, made.env["NODE_EXTRA_CA_CERTS"] = trusting.image, trusting.env["NODE_EXTRA_CA_CERTS"]
    yield sealed(made, internet)
    logins = [each["Name"] for each in _mounts(made) if each["Name"].startswith("pibox-logins-")]
    made.remove()
    docker("volume", "rm", *logins)
    docker("rmi", *(name.replace("pibox-", "pibox:") for name in logins))


def _mounts(user):
    user.local(BOTH).pibox("up")
    return json.loads(docker("inspect", "--format={{json .Mounts}}", f"{user.container}-logins"))


def sealed(user, internet, more=""):
    return user.local(f'[seal]\nproxy = "{internet.url}"\n{more}\n{BOTH}')


def log_in(user, provider, code="the-code"):
    with Terminal(user, "login", provider) as terminal:
        said = terminal.expect("Open this on your own machine: ", 600)
        assert ("per token" in said) == (provider == "anthropic")
        asked = dict(parse_qsl(terminal.expect("\n").strip().partition("?")[2]))
        ending = f"{asked['redirect_uri']}?code={code}&state={asked['state']}"
        if code == "the-code":  # as the provider's page would send the browser there
            run("curl", "--silent", "--fail", "--noproxy", "*", ending)
        else:
            terminal.type(f"{ending}\r")
        return terminal.status(), terminal.screen


def test_logging_in_and_out(user, internet):
    assert user.json("login")["logins"] == []
    assert "terminal" in user.json("login", "anthropic", status=2)["error"]["message"]
    assert "pibox login anthropic" in " ".join(user.json("up")["notes"])
    assert "not logged in" in inside(user, ASK) and "not logged in" in user.pibox("doctor", status=None).stdout
    assert "not logged in" in findings(user.json("verify", status=1), "fail")["seal.gateway_keys", "seal"]

    status, screen = log_in(user, "anthropic", "a-wrong-code")
    assert status == 1 and "did not log in" in screen
    assert log_in(user, "anthropic")[0] == log_in(user, "openai-codex")[0] == 0
    assert user.json("login")["logins"] == [{"provider": name, "kind": "oauth"} for name in internet.logins]
    assert "input_tokens" in user.sh(ASK), "a box that was running has the login at once"
    assert {check["status"] for check in user.json("verify")["checks"]} == {"pass"}
    assert_nowhere(user, *(token for login in internet.logins.values() for token in login.access + login.refresh))
    assert inside(user, "find /run -type s -printf '%f\\n' | sort").split()[-2:] == ["providers", "proxy"]

    user.put("~/leak", internet.logins["anthropic"].refresh[-1])
    failed = findings(user.json("verify", status=1), "fail")["seal.no_key", "seal"]
    assert "refresh token of anthropic" in failed and "/leak" in failed
    user.sh("rm ~/leak")
    assert [each["provider"] for each in user.json("login", "anthropic", "--remove")["logins"]] == ["openai-codex"]
    assert "not logged in" in user.sh(ASK)


def test_a_login_outside_gives_the_same_requests_as_one_inside(user, internet):
    assert log_in(user, "anthropic")[0] == log_in(user, "openai-codex")[0] == 0
    internet.asked.clear()
    said = talk(user, *internet.logins)
    assert [each["said"] for each in said] == [[WORDS, WORDS]] * 2
    when_sealed = comparable(internet.asked)
    assert when_sealed[-1]["chatgpt-account-id"] == ACCOUNT

    assert talk(sealed(user, internet, "max_cost = 100\nopen = true"), *internet.logins) == said
    assert user.json("status")["spending"]["today"] == pytest.approx(sum(each["cost"] for each in said), abs=2e-6)
    assert "eth0" in inside(user, 'test -z "${HTTPS_PROXY-}" && ls /sys/class/net')
    assert not findings(user.json("verify"), "fail")

    user.local("").env["HTTPS_PROXY"] = internet.url
    internet.asked.clear()
    assert talk(user, *internet.logins) == said and comparable(internet.asked) == when_sealed, "with no [seal] at all"
    del user.env["HTTPS_PROXY"]

    port = internet.server_port
    user.local(f'[box]\nhost_ports = [{port}]\nenv.HTTPS_PROXY = "http://127.0.0.1:{port}"\n').pibox("up")
    stored = {"type": "oauth", "refresh": "unused", "expires": (time.time() + 3600) * 1000, "accountId": ACCOUNT}
    user.put(
        f"{AGENT}/auth.json", {name: stored | {"access": each.access[-1]} for name, each in internet.logins.items()}
    )
    user.pibox("up")  # which lets that take priority
    internet.asked.clear()
    assert talk(user, *internet.logins) == said
    user.sh(f"rm {AGENT}/auth.json")
    for opened, was_sealed in zip(comparable(internet.asked), when_sealed, strict=True):
        assert was_sealed == opened


def test_five_boxes_and_a_detached_run_work_through_several_expiries(user, internet):
    login, boxes = internet.logins["anthropic"], [[], *(["--box", name] for name in "abcd")]
    write_files(sealed(user, internet).home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    user.git("init", "--quiet")
    user.git("commit", "--quiet", "--allow-empty", "--message=one")
    for flags in boxes:
        user.pibox("up", *flags)
    login.lifetime = 6
    assert log_in(user, "anthropic")[0] == 0
    loop = f'while answer=$({ASK}); echo "$answer" | grep -q input_tokens; do sleep 0.5; done; [ "$answer" = {{}} ]'
    user.pibox("run", "Go", "--detach", "--name=long", "--check", loop, "--", "--model", "anthropic/claude-haiku-5-5")
    eventually(lambda: any("x-plain" in each.headers for each in internet.asked[-3:]))
    with ExitStack() as stack:
        clients = [stack.enter_context(user.start("exec", *flags, "--", "sh", "-c", loop)) for flags in boxes]
        for renewals in range(len(login.refresh) + 1, len(login.refresh) + 4):
            eventually(lambda wanted=renewals: len(login.refresh) >= wanted)
        internet.has_nothing_to_say = True
        assert [client.wait(120) for client in clients] == [0] * 5
    assert user.json("runs", "--wait")["runs"][0]["state"] == "passed" and not login.is_revoked
