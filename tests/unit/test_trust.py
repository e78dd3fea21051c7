import pytest

from pibox.core.errors import BadInput
from pibox.project import trust
from pibox.project.manifest import manifest
from pibox.project.trust.approvals import Difference, access_grants, keys_in
from tests.support.packages import KIT, declare

GRANTS = [
    "[image]\nnetwork = 'host'",
    "[image]\nca_certificates = ['corp.pem']",
    "[box]\nvolume = 'theirs'",
    "[box]\nnetwork = 'none'",
    "[box]\npass_env = ['KEY']",
    "[box]\nmounts = ['./inside:/x']",
    "[ssh]\nkeys = 'agent'",
    "[ssh]\nhost_access = true",
    "[ssh]\ninclude = ['inside.conf']",
    "[files]\n'.x' = '~/x'",
    declare("x", source="../outside"),
    declare("x", source="~/outside"),
    declare("x", source="file:///srv/repository"),
]


def no_terminal(_):
    return None


def test_what_stays_inside_the_container_is_free(load):
    free = KIT + "[box]\nenv = { A = 'b' }\nmemory = '1g'\n[[checks]]\nname = 'a'\nrun = 'b'\n"
    assert access_grants(load(free + declare("far", source="git:example.com/o/x"))) == {}


@pytest.mark.parametrize("grant", GRANTS)
def test_a_grant_needs_approval_and_so_does_its_removal(load, grant):
    with pytest.raises(BadInput) as refused:
        trust.require_approval(load(grant), no_terminal)
    assert "pibox trust" in refused.value.hint and "\n  + " in refused.value.message
    trust.approve(load(grant))
    trust.require_approval(load(grant + "\n[settings]\ntheme = 'dark'"), no_terminal)
    with pytest.raises(BadInput, match="\n  - "):
        trust.require_approval(load(""), no_terminal)


def test_a_source_swapped_for_a_link_out_needs_approval(load, project):
    assert not trust.changes(load(declare("x")))
    (project.root / "x").symlink_to(project.home)
    assert [*map(str, trust.changes(load(declare("x"))))] == [
        f'+ packages.x.source (on this host) = ["{project.home}"]'
    ]


def test_an_answer_is_kept_only_if_it_is_yes(load):
    project = load(GRANTS[0])
    with pytest.raises(BadInput):
        trust.require_approval(project, lambda _: False)
    assert trust.changes(project)
    trust.require_approval(project, lambda question: 'image.network = "host"' in question)
    assert not trust.changes(project)


def test_the_variable_approves_one_run_and_stores_nothing(load, monkeypatch):
    monkeypatch.setenv("PIBOX_TRUST", "1")
    trust.require_approval(load(GRANTS[0]), no_terminal)
    assert trust.changes(load(GRANTS[0]))


def test_a_default_file_swapped_for_a_link_out_is_refused_even_if_approved(load, project):
    loaded = load("[files]\n'~/.config/x' = 'dotfiles'", {"dotfiles/a/b": "1"})
    assert list(manifest(loaded, None)[0].files) == [".config/x/a/b"]
    (project.home / "key").write_text("private")
    (project.root / "dotfiles/c").symlink_to(project.home / "key")
    trust.approve(loaded := load("[files]\n'~/.config/x' = 'dotfiles'"))
    with pytest.raises(BadInput, match="link out of the workspace"):
        manifest(loaded, None)


def test_a_private_key_is_no_default_file(load):
    with pytest.raises(BadInput, match="the secret"):
        manifest(load("[files]\n'.ssh/id' = 'key'", {"key": "-----BEGIN OPENSSH PRIVATE KEY-----\n"}), None)


def test_the_path_that_is_approved_is_the_path_that_is_read(load, project):
    """Through the link, `..` stays inside the workspace. As text, it leaves."""
    (project.home / "private").write_text("the host's")
    loaded = load("[files]\nx = 'link/../../home/private'", {"a/b/c/file": ""})
    (project.root / "link").symlink_to("a/b/c")
    assert list(manifest(loaded, None)[1].values()) == [b"the host's"]
    assert [*map(str, trust.changes(loaded))] == [f'+ files.x (on this host) = ["{project.home}/private"]']


def test_each_kind_of_grant_is_named_in_full():
    lines = ['+ box.mounts (on this host) = ["/a"]', '- box.mounts = ["a = b"]', '+ pi in pibox.lock = "1"']
    lines.append('+ a workspace of its own inside /my app = "f"')
    assert keys_in([Difference(True, *line[2:].split(" = ", 1)) for line in lines]) == [
        "box.mounts",
        "pibox.lock",
        "a workspace of its own inside /my app",
    ]
