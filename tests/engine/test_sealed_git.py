"""[seal.git], against real `git http-backend`."""

import pytest

from tests.support.internet import GIT_LOGIN, GIT_TOKEN, Internet
from tests.support.project import findings, run, write_files
from tests.support.sealed import assert_nowhere, inside, status_of

THROUGH = "http://127.0.0.1:18129/-git/git.test"


@pytest.fixture
def host(to_seal, tmp_path):
    write_files(to_seal.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    to_seal.git("init", "--quiet", "--initial-branch=main")
    to_seal.git("commit", "--quiet", "--allow-empty", "--message=one")
    to_seal.git("remote", "add", "origin", "git@git.test:me/app.git")
    for name in ("app", "app-secret", "app-public"):
        to_seal.git("clone", "--quiet", "--bare", ".", tmp_path / f"me/{name}.git")
    to_seal.env["GH_TOKEN"] = GIT_TOKEN
    with Internet("127.0.0.1", tmp_path) as running:
        yield running


def granting(box, host, *names, push=False):
    tables = "".join(
        f'[seal.git."git.test/me/{name}"]\ntoken_env = "GH_TOKEN"\npush = {str(push).lower()}\n' for name in names
    )
    return box.local(f'[box]\npass_env = ["GH_TOKEN"]\n[seal]\nproxy = "{host.url}"\nallow = ["git.test"]\n{tables}')


def fails(box, script):
    return inside(box, f"! ({script}) 2>&1")


def test_fetch_works_and_push_only_where_it_is_granted(to_seal, host):
    box = granting(to_seal, host, "app")
    inside(box, "git fetch && git rev-parse origin/main && git clone -q https://git.test/me/app /tmp/clone")
    assert inside(box, "git -C /tmp/clone config remote.origin.url") == "https://git.test/me/app"
    inside(box, "head -c 3M /dev/urandom >large && git add large && git commit -qm two")
    host.asked.clear()
    assert "set push = true" in fails(box, "git push origin main")
    for path in ("/git-receive-pack", "/git-%72eceive-pack", "/info/refs?service=git-%72eceive-pack"):
        assert status_of(box, f"{THROUGH}/me/app.git{path}", "-d ''") in ("403", "404")
    assert status_of(box, f"{THROUGH}/me/app.git/info/refs?service=git-upload-pack&service=x") == "404"
    assert host.asked == []

    inside(granting(box, host, "app", push=True), "git push origin main")
    assert run("git", "-C", host.repositories / "me/app.git", "rev-parse", "main").stdout.strip() == box.git(
        "rev-parse", "main"
    )
    assert_nowhere(box, GIT_TOKEN, GIT_LOGIN)
    assert {check["status"] for check in box.json("verify")["checks"]} == {"pass"}
    box.put("~/.netrc", f"password {GIT_TOKEN}")
    assert ".netrc" in findings(box.json("verify", status=1), "fail")["seal.no_key", "seal"]
    box.sh("rm ~/.netrc")

    inside(box, "git lfs track '*.bin' && echo x >a.bin && git add .gitattributes a.bin && git commit -qm lfs")
    assert "Git LFS does not work through [seal.git]" in fails(box, "git push origin main")
    granting(box, host, "app")
    assert "another [seal] table" in " ".join(findings(box.json("verify", status=1), "fail").values())
    box.env["GH_TOKEN"] = "ghp_expired"
    assert "does not accept the token in GH_TOKEN" in fails(box, "git fetch")


def test_an_address_with_a_user_or_a_port_goes_through_the_gateway(to_seal, host):
    box = granting(to_seal, host, "app")
    inside(box, "git ls-remote https://me@git.test/me/app")
    remotes = ["https://a.b%40c@Git.test/me/app.git", "ssh://git@git.test:2222/me/app.git", "gitea@git.test:me/app"]
    for number, address in enumerate(remotes):
        box.git("remote", "add", f"r{number}", address)
    assert len(inside(box, "git fetch -q --all && git for-each-ref 'refs/remotes/*/main'").splitlines()) == 4


def test_the_token_goes_to_its_repository_alone(to_seal, host):
    box = granting(to_seal, host, "app")
    inside(box, "git ls-remote https://git.test/me/app-public")
    fails(box, "git ls-remote https://git.test/me/app-secret")
    for path in ("/me/app/../app-secret", "/me/app%2f..%2fapp-secret", "/me/app.git/objects"):
        assert status_of(box, f"{THROUGH}{path}/info/refs?service=git-upload-pack", "--path-as-is") in ("302", "404")
    assert host.asked and not any("authorization" in each.headers for each in host.asked)
    inside(granting(box, host, "app", "app-secret"), "git ls-remote https://git.test/me/app-secret")
