import pytest

from pibox.core.errors import BadInput
from pibox.project.config.entries import Folder, Git, MountEntry, Npm, parse_mount, parse_source
from pibox.project.workspace import find_workspace
from tests.support.packages import KIT, declare


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("# pi\n[pi]\nverison = '1'", 3, "pi.verison is not a key that pibox knows. Did you mean pi.version?"),
        ("\n[imgae]\napt = []", 2, "Did you mean image?"),
        ("[image]\nmounts = []", 2, "Did you mean box.mounts?"),
        ("[box]\nzzz = 1", 2, "The keys of this table are: volume"),
        ("[packages.a]\nsource = './a'\n[packages.b]\nsource = './b'\nexpect.tool = []", 5, "packages.b.expect.tools?"),
        ("[packages.a]\nsource = './a'\n\n[packages.b]\nsource = 'b'", 5, "packages.b.source must be npm:name"),
        ("[packages.a]\nsource = './a'\n[packages.b]\npath = 'x'", 3, "packages.b.source is missing"),
        ("[packages]\na = { source = './a' }\nb = { source = './b', scripts = 'yes' }", 3, "must be true or false"),
        ("[packages]\na = 'npm:a'", 2, "packages.a must be a table"),
        ("[packages.pi]\nsource = './a'", 1, "a reserved name"),
        ("[packages.'A b']\nsource = './a'", 1, 'packages."A b" must be a name'),
        ("[packages.a]\nsource = './a'\npath = 'x/../../etc'", 3, "stays inside"),
        ("[image]\nrun = ['''\napt = 1\n''']\napt = 'tmux'", 5, "image.apt must be an array"),
        ("[image]\napt = ['tmux', '-o x']", 2, "image.apt[1] must be one Debian package"),
        ('[image]\nbase = "x\\nRUN id"', 2, "must be an image name"),
        ('[image]\nenv = { A = "x\\nRUN id" }', 2, "image.env.A must be a single line"),
        ("[box.env]\nPATH = '/x'", 2, "image.path"),
        ("[box]\npass_env = ['KEY=value']", 2, "must be a variable's name"),
        ("[box]\nmemory = 8", 2, "must be text in quotes"),
        ("[box]\nmemory = 'lots'", 2, "must be a size"),
        ("[box]\nmounts = ['~/x:/opt']", 2, "would be mounted over the box's own /opt/pi"),
        ("[box]\nmounts = ['~/x:/x:readonly']", 2, "followed by :ro or :rw"),
        ("[settings]\ntheme = 'dark'\npackages = []", 3, "settings.packages is managed by pibox"),
        ("[settings]\nwhen = { day = 2026-01-01 }", 2, "not valid in JSON"),
        (
            "[[checks]]\nname = 'a'\nrun = 'x'\n[pi]\n[[checks]]\nname = 'b'",
            5,
            "checks[1] needs exactly one of jq, run and tool",
        ),
        ("[[checks]]\nname = 'a'\njq = '.'\n[[checks]]\nname = 'b'\njq = '.a =='", 6, "is not a jq program"),
        ("[[checks]]\nname = 'a'\njq = '1), (2'", 3, "is not a jq program"),
        ("[[checks]]\nname = 'a'\njq = 'import \"x\" as $x; $x'", 3, "is not a jq program"),
        ("[packages.a]\nsource = './a'\nlink = 'todo'", 3, "packages.a.link must be true, or an array"),
        ("[packages.a]\nsource = './a'\nlink = true\nskills = []", 1, "both link and filters"),
        ("[files]\n'../x' = 'x'", 2, "stays inside"),
        ("[files]\n'.pi/agent/settings.json' = 'x'", 2, "under [settings]"),
        ("[files]\nnotes.md = 'x'", 2, "needs quotes on the left"),
        ("[ssh]\nkeys = 'all'", 2, "ssh.keys must be 'none', 'agent' or 'mount'"),
        ("[ssh]\ncontrol_persist = '4 hours'", 2, "must be a duration"),
        ("[ssh]\nhost_port = 70000", 2, "65535"),
        ("[vault]\nallow = []", 1, "vault is not a key"),
    ],
)
def test_an_error_names_the_file_line_and_key(load, project, text, line, words):
    with pytest.raises(BadInput) as refused:
        load(text)
    assert refused.value.message.startswith(f"{project.root}/pibox.toml:{line}: ")
    assert words in refused.value.message


def test_a_file_saved_on_windows_gives_the_same_config(load):
    assert load(b"\xef\xbb\xbf" + KIT.replace("\n", "\r\n").encode()).config == load(KIT).config


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[pi]".encode("utf-16"), "Save it as UTF-8"),
        ("\n# café".encode("latin-1"), "pibox.toml:2: not UTF-8"),
        (b"[pi]\nversion = latest", "line 2"),
        ("[pi]\nversion =\u00a0'1'".encode(), "NO-BREAK SPACE"),
        (b"#" * (2**20 + 1), "limit of 1 MiB"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        ("".join(declare(f"p{n}") for n in range(201)).encode(), "limit of 200 packages"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_refused_by_its_cause(load, content, words):
    with pytest.raises(BadInput, match=words):
        load(content)


def test_the_limits_themselves_are_allowed(load):
    assert len(load("".join(declare(f"p{n}") for n in range(200)).ljust(2**20)).config.packages) == 200


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("npm:x", Npm("x", "latest")),
        ("npm:@scope/x@>=1.2 <2", Npm("@scope/x", ">=1.2 <2")),
        ("git:github.com/o/x", Git("https://github.com/o/x", None)),
        ("git:github.com/o/x@feature/y", Git("https://github.com/o/x", "feature/y")),
        ("git:git@github.com:o/x.git@v1", Git("git@github.com:o/x.git", "v1")),
        ("git@github.com:o/x", Git("git@github.com:o/x", None)),
        ("git+https://example.com/o/x.git#v1", Git("https://example.com/o/x.git", "v1")),
        ("ssh://git@example.com:22/o/x", Git("ssh://git@example.com:22/o/x", None)),
        ("git://example.com/o/x", Git("git://example.com/o/x", None)),
        ("file:///srv/a@b/x#main", Git("file:///srv/a@b/x", "main")),
        ("./a b", Folder("./a b")),
    ],
)
def test_sources(text, source):
    assert parse_source(text) == source


@pytest.mark.parametrize(
    "text",
    [
        "x",
        "npm:",
        "npm:-g",
        "npm:x@file:/etc",
        "git:o/x",
        "git:ext::sh -c id",
        "https://h/o/x#--upload-pack=id",
        "https://me:secret@h/o/x",
        "https://token@h/o/x",
        "https://me:p#secret@h/o/x",
        "ssh://me:p?secret@h/o/x",
        "https://me:secret\u2100@h/o/x",
        "https://[h/o/x",
        "file:///srv/%00",
    ],
)
def test_what_is_no_source(text):
    with pytest.raises(ValueError, match=r"must be|contains a login") as refused:
        parse_source(text)
    assert "secret" not in str(refused.value)


def test_mounts():
    assert parse_mount("~/notes:/notes/:ro") == MountEntry("~/notes", "/notes", True)
    assert parse_mount("/a:b:~/c") == MountEntry("/a:b", "/home/developer/c", False)
    assert parse_mount("cache:/cache").is_volume and not parse_mount("./cache:/cache").is_volume


def test_the_workspace_is_the_configs_folder_else_the_repository_else_here(project, monkeypatch):
    deep = project.root / "a/b"
    deep.mkdir(parents=True)
    monkeypatch.chdir(deep)
    assert find_workspace().root in (deep, *project.root.parents)  # the temporary folder may be in a repository
    (project.root / ".git").mkdir()
    assert find_workspace()[:2] == (project.root, None)
    (deep.parent / "pibox.toml").touch()
    assert find_workspace()[:2] == (deep.parent, deep.parent / "pibox.toml")
    (project.root / "other.toml").touch()
    monkeypatch.setenv("PIBOX_CONFIG", "../../other.toml")
    assert find_workspace()[:2] == (project.root, project.root / "other.toml")


def test_a_workspace_may_not_hold_what_is_private_or_installed(project, monkeypatch):
    for folder, words in ((project.home, "your home directory"), ("/usr", "/usr/bin")):
        monkeypatch.chdir(folder)
        with pytest.raises(BadInput, match=words):
            find_workspace()
    monkeypatch.chdir(project.configure("").root)
    monkeypatch.setenv("XDG_STATE_HOME", str(project.root / "state"))
    with pytest.raises(BadInput, match="approvals"):
        find_workspace()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('ports = ["0.0.0.0:80:80"]', "loopback"),
        ("ports = [0]", "TCP port"),
        ("ports = [true]", "TCP port"),
        ('ports = ["8080"]\nhost_ports = [8080]', "8080 twice"),
        ('private = ["../x"]', "inside its folder"),
        ('private = [".git/hooks"]', "outside .git"),
        ('private = ["a", "a/b"]', "inside another"),
        ("cpus = 0", "cores"),
        ('gpus = "all,capabilities=x"', "device=0,1"),
    ],
)
def test_a_bad_key_of_the_box_is_named(load, line, words):
    with pytest.raises(BadInput) as refused:
        load(f"[box]\n{line}\n")
    assert words in refused.value.message


def test_config_hides_a_password_of_a_service(project):
    project.configure('[services.db]\nimage = "postgres"\nenv = { POSTGRES_PASSWORD = "hunter2hunter2" }')
    shown = project.pibox("config").stdout
    assert "POSTGRES_PASSWORD" in shown and "hunter2" not in shown


@pytest.mark.parametrize("table", ["tools", "services.db"])
def test_a_table_that_is_written_twice_is_named(project, table):
    project.configure(f"[{table}]\n[{table}]\n", pi="")
    assert f"pibox.toml:2: the table [{table}] is defined twice" in project.pibox("config", status=2).stderr
