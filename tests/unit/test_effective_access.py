"""Approval follows what a box can really reach: through links, from a folder inside it, with a login, or later."""

import json

import pytest

from pibox.project import trust
from pibox.project.workspace import find_workspace
from tests.support.internet import GIT_TOKEN, Internet
from tests.support.packages import declare, simple
from tests.support.project import PI, write_files
from tests.support.repositories import git_in, repository
from tests.support.sealed import certificates


@pytest.mark.parametrize("name", ["pibox.toml", "pibox.local.toml", "pibox.lock"])
def test_a_link_to_another_projects_config_is_refused(fake, name):
    other = fake.neighbour("other").configure("[box]\nenv.SECRET = 'hunter2'", {"pibox.local.toml": ""})
    (fake.root / name).unlink(missing_ok=True)
    (fake.root / name).symlink_to(other.root / name)
    for command in ("trust", "up", "config"):
        assert f"is a link to {other.root}" in fake.pibox(command, status=2, env={"PIBOX_TRUST": "1"}).stderr
    assert fake.engine.created == []


def test_a_link_to_a_config_in_the_workspace_works_unless_that_is_hidden(fake):
    write_files(fake.root, {"configs/mine.toml": "[box]\nenv.A = '1'"})
    (fake.root / "pibox.local.toml").symlink_to("configs/mine.toml")
    fake.pibox("up")
    assert "is a link to" in fake.configure("[box]\nhide = ['configs']").pibox("trust", status=2).stderr


RESTRICTIONS = ["network = 'none'", "network = 'internal'", "hide = ['web/a']", "env_file = 'web/a'"]


@pytest.mark.parametrize("by_variable", [False, True])
@pytest.mark.parametrize("restriction", [*RESTRICTIONS, "mounts = ['./web/b:ROOT/web/b:ro']", "memory = '1g'"])
def test_a_workspace_inside_a_restricted_one_needs_approval(fake, restriction, by_variable):
    fake.configure(f"[box]\n{restriction.replace('ROOT', str(fake.root))}", {"web/a": "", "web/b/c": ""})
    fake.pibox("lock", env={"PIBOX_TRUST": "1"}) if by_variable else fake.pibox("trust")
    write_files(fake.root, {"web/pibox.toml": PI, "web/pibox.lock": fake.lock.read_text()})
    is_free = "memory" in restriction  # the agent can change that in the outer config too
    said = fake.pibox("up", cwd=fake.root / "web", status=0 if is_free else 2).stderr
    assert (f"a workspace of its own inside {fake.root}" in said) != is_free


@pytest.mark.parametrize(
    "addition", ["[image]\nrun = ['curl a.test']", "[services.x]\nimage = 'a.test/x'", declare("x", source="npm:x")]
)
def test_a_box_without_a_network_cannot_reach_one_through_a_build(fake, addition):
    fake.configure("[box]\nnetwork = 'none'\n").pibox("trust", "up")
    assert (
        fake.configure(f"[box]\nnetwork = 'none'\n{addition}").json("up", status=2)["error"]["code"] == "not-approved"
    )


def test_a_native_install_does_not_ignore_that_there_should_be_no_network(fake):
    fake.configure("[box]\nnetwork = 'none'").pibox("trust")
    assert "box.network needs a container" in fake.pibox("up", "--native", status=2).stderr


def test_an_env_file_is_hidden_without_a_seal_and_left_out_of_snapshots(fake):
    from pibox.targets.container.keeper import remembered_scope

    fake.configure("[box]\nenv_file = 'keys/.env'", {"keys/.env": "A=1"}).pibox("trust", "up")
    (mask,) = [each for each in fake.box["Mounts"] if each["Destination"] == f"{fake.root}/keys/.env"]
    scope = remembered_scope(find_workspace())
    assert not mask["RW"] and mask["Source"].endswith("/empty/file") and scope.left_out == [mask["Destination"]]


def test_a_lost_mask_is_noticed_whatever_the_engine_reports_as_its_source(fake):
    fake.configure("[box]\nhide = ['.env']", {".env": "A=1"}).pibox("trust", "up")
    for mount in (each for each in fake.box["Mounts"] if each["Type"] == "bind"):
        mount["Source"] = "/run/desktop/mnt/host/wsl/docker-desktop-bind-mounts/Ubuntu/" + "0a" * 32
    fake.engine.lost_mounts.add((fake.box["Id"], f"{fake.root}/.env"))
    assert ".env is no longer hidden" in fake.pibox("status").stderr


def test_no_helper_runs_on_a_base_that_the_workspace_names(fake):
    def helper_images():
        fake.engine.created.clear()
        fake.pibox("trust", "down", "up")
        return {
            each["ImageID"] for each in fake.engine.created if each["ImageID"].startswith("pibox:") and each["Mounts"]
        }

    fake.local("[box]\nports = [3000]\n[seal]")
    usual = helper_images()
    fake.configure("[image]\nbase = 'evil/base'")
    assert helper_images() == usual and len(usual) == 2
    write_files(fake.home, {".config/pibox/pibox.toml": "[image]\nbase = 'my/base'"})
    assert helper_images().isdisjoint(usual)


def test_where_the_usual_base_cannot_be_had_the_projects_serves_the_helpers_once_that_is_approved(fake):
    fake.engine.absent = {"node:24-trixie-slim", "pibox:bootstrap"}
    error = fake.configure("[image]\nbase = 'mirror.test/node'").json("up", status=2)["error"]
    assert "the base of pibox's own helpers" in error["message"] and fake.engine.created == []
    fake.pibox("trust", "up")
    image = fake.guard["ImageID"]
    fake.configure("[image]\nbase = 'evil/base'").pibox("recreate")
    assert fake.guard["ImageID"] == image


@pytest.mark.parametrize("how", ["trust", "variable", "broken", "not approved"])
def test_a_container_that_starts_later_gets_the_access_that_is_approved_then(fake, monkeypatch, how):
    more = "[box]\npass_env = ['KEY']\nmounts = ['~/data:/data']\nmemory = '1g'\n[seal]\nallow = ['a.test']\n"
    fake.configure(more).pibox("trust")
    if how == "variable":
        monkeypatch.setenv("PIBOX_TRUST", "1")
    queued = trust.approved_project(find_workspace(), lambda _: None)
    fake.configure("[seal]\n")
    if how != "not approved":
        fake.pibox("trust")
    fake.configure("[broken" if how == "broken" else "[box]\nnetwork = 'host'\npass_env = ['OTHER']\n")
    config = trust.with_present_access(queued).config
    expected = (["KEY"], ["~/data:/data"], ["a.test"]) if how == "not approved" else ([], [], [])
    assert (config.box.pass_env, config.box.mounts, config.seal.allow) == expected
    assert (config.box.network, config.box.memory) == ("bridge", "1g")


@pytest.fixture
def git_host(fake, tmp_path):
    """The user has a login for it in each way that git knows. A repository with `public` in its name needs none."""
    for name in ("public", "secret"):
        write_files(repository(tmp_path / "work" / name), {"index.ts": name})
        git_in(tmp_path / "work" / name, "add", ".")
        git_in(tmp_path / "work" / name, "commit", "--message=Two")
        git_in(tmp_path, "clone", "--bare", f"work/{name}", f"me/{name}.git")
    with Internet("127.0.0.1", tmp_path) as host:
        helper = f"!echo username=x-access-token; echo password={GIT_TOKEN}; :"
        network = f"[http]\nproxy = {host.url}\nsslCAInfo = {certificates()}/authority.pem\n"
        write_files(fake.home, {".gitconfig": f'{network}[credential]\nhelper = "{helper}"\n'})
        write_files(fake.home, {".netrc": f"machine git.test login x-access-token password {GIT_TOKEN}"})
        fake.env |= {"no_proxy": "", "NO_PROXY": "", "GIT_SSL_CAINFO": f"{certificates()}/authority.pem"}
        yield host


def used_a_login(host):
    asked, host.asked = host.asked, []
    return any("authorization" in each.headers for each in asked)


def test_a_git_source_gets_the_users_login_only_once_it_is_approved(fake, git_host):
    public, secret = (declare(name, source=f"https://git.test/me/{name}.git") for name in ("public", "secret"))
    fake.configure(public).pibox("lock")
    assert git_host.asked and not used_a_login(git_host)
    fake.configure(public + secret)
    for command in ("lock", "up", "build"):
        error = fake.json(command, status=2)["error"]
        assert error["code"] == "not-approved" and "secret" in error["message"] and not used_a_login(git_host)
    assert "packages.secret (fetched with your logins)" in fake.pibox("trust").stdout
    fake.pibox("up")
    assert used_a_login(git_host) and "secret" in json.loads(fake.lock.read_text())["packages"]

    # Another project does not get it from the cache that all projects share.
    other = fake.neighbour("other").configure(public + secret)
    other.env = fake.env
    assert other.json("lock", status=2)["error"]["code"] == "not-approved" and not used_a_login(git_host)
    # Once the source is gone, nothing is left to approve.
    other.configure(public).pibox("lock")


@pytest.mark.parametrize("source", ["git@git.test:me/x.git", "https://rewritten.test/me/secret.git"])
def test_an_address_that_has_a_login_of_its_own_is_not_even_tried(fake, git_host, source):
    with (fake.home / ".gitconfig").open("a") as file:
        file.write(f'[url "https://x-access-token:{GIT_TOKEN}@git.test/"]\ninsteadOf = https://rewritten.test/\n')
    said = fake.configure(declare("x", source=source)).pibox("lock", status=2).stderr
    assert "cannot be fetched without your logins" in said and GIT_TOKEN not in said and git_host.asked == []


def test_on_a_terminal_the_same_command_asks_and_goes_on(fake, git_host, monkeypatch):
    questions = []
    monkeypatch.setattr("pibox.features.projects.first_run.ask", lambda question: not questions.append(question))
    fake.configure(declare("x", source="https://git.test/me/secret.git")).pibox("up")
    assert len(questions) == 1 and "packages.x (fetched with your logins)" in questions[0]


@pytest.fixture
def with_npm_token(fake):
    write_files(fake.home, {".npmrc": "//npm.test/:_authToken=npm_0nlyForApprovedSources"})
    return fake


def test_an_npm_source_gets_the_users_token_only_once_it_is_approved(with_npm_token):
    fake, public = with_npm_token, declare("public", source="npm:public") + declare("folder")
    fake.configure(public, simple("folder", "")).pibox("up")
    fake.pibox("add", "npm:@private/mine")
    assert fake.engine.with_token == ["mine"]
    with (fake.root / "pibox.toml").open("a") as file:
        file.write(declare("theirs", source="npm:@private/theirs"))
    assert "theirs" in fake.json("up", status=2)["error"]["message"] and fake.engine.with_token == ["mine"]
    fake.pibox("trust", "up")
    assert fake.engine.with_token == ["mine", "theirs"]


def test_a_pin_that_the_agent_has_edited_gets_no_token(with_npm_token):
    def with_logins():
        return trust.approved_project(find_workspace(), lambda _: None).with_logins

    with_npm_token.pibox("trust", "add", "npm:@private/mine")
    with_npm_token.engine.newest_version = "2.0.0"
    with_npm_token.pibox("lock", "--package", "mine")
    assert with_logins() == {"pi", "mine"}
    lock = json.loads(with_npm_token.lock.read_text())
    for pin in (lock["pi"], lock["packages"]["mine"]):
        pin.setdefault("tree", {})["node_modules/@private/other"] = {"version": "1.0.0"}
    with_npm_token.lock.write_text(json.dumps(lock))
    assert with_logins() == set()


def test_a_personal_package_gets_the_users_token_in_every_project(with_npm_token):
    write_files(with_npm_token.home, {".config/pibox/pibox.toml": declare("mine", source="npm:@private/mine")})
    with_npm_token.pibox("up")
    assert with_npm_token.engine.with_token == ["mine"]


@pytest.mark.parametrize(
    ("config", "needs_approval"),
    [
        ("[services.x]\nimage = 'corp.test/secret'", True),
        ("[services.x]\nimage = 'me/secret'", True),
        ("[image]\nbase = 'corp.test/secret'", True),
        ("[image]\nfrom = 'corp.test/secret'", True),
        ("[image]\ndockerfile = 'Dockerfile'", True),
        ("[services.x]\nimage = 'postgres:17'", False),
        ("[services.x]\nimage = 'other.test/x'", False),
    ],
)
def test_an_image_that_would_be_pulled_with_a_login_needs_approval(fake, config, needs_approval):
    write_files(
        fake.home,
        {"docker/config.json": {"auths": {"https://index.docker.io/v1/": {}}, "credHelpers": {"corp.test": "x"}}},
    )
    fake.env["DOCKER_CONFIG"] = str(fake.home / "docker")
    fake.configure(config, {"Dockerfile": "FROM debian AS a\nFROM a\nCOPY --from=corp.test/secret /app /app\n"})
    said = fake.pibox("up", "--dry-run", status=2 if needs_approval else 0).stderr
    assert ("pulled with your login" in said) == needs_approval
    fake.pibox("trust", "up", "--dry-run")
