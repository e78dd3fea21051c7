"""What the build of the project's own Dockerfile may see, and when it is repeated."""

import tarfile

import pytest

from pibox.core.errors import BadInput
from pibox.project.dockerfile import own_dockerfile, sources_in
from tests.support.project import write_files

CONFIG = '[image]\ndockerfile = "ci/Dockerfile"\n'
FILES = {
    "app/main.py": "",
    "app/cache/x": "",
    "app/cache/keep": "",
    "requirements.txt": "",
    "secret/key": "",
    "notes": "",
}


@pytest.mark.parametrize(
    ("line", "sources"),
    [
        ("COPY a ./b/c /to/", [("a",), ("b", "c")]),
        ('copy --chown=1:1 ["with space", "/to"]', [("with space",)]),
        ("COPY a \\\r\n  # a comment\r\n  b*.txt /to/", [("a",), ("b*.txt",)]),
        ("COPY . .", [()]),
        ("COPY ../../etc/${NAME}/x /to", [("etc",)]),
        ("COPY --from=builder /out /to", []),
        ("ADD https://example.com/a.tar /to", []),
        ("RUN --mount=type=bind,source=go.mod,target=/m --mount=type=cache,target=/c make", [("go.mod",)]),
        ("RUN --mount=target=/src make", [()]),
    ],
)
def test_the_sources_of_an_instruction(line, sources):
    assert list(sources_in(f"FROM debian\n{line}\n")) == sources


def names_in(project):
    with own_dockerfile(project).archive() as file:
        file.seek(0)
        return set(tarfile.open(fileobj=file).getnames()) - {".pibox.Dockerfile"}


def test_a_build_sees_only_what_is_named_and_not_ignored_hidden_or_private(load):
    files = {**FILES, ".dockerignore": "\ufeff# caches\r\napp/cache\r\n!app/cache/keep\r\n"}
    named = load(CONFIG, {**files, "ci/Dockerfile": "FROM a\nCOPY app req*.txt /"})
    assert names_in(named) == {"app/main.py", "app/cache/keep", "requirements.txt"}
    everything = load(CONFIG + '[box]\nhide = ["secret"]\nprivate = ["app"]', {"ci/Dockerfile": "FROM a\nCOPY . ."})
    assert {"notes", "secret/key", "app/main.py"} & names_in(everything) == {"notes"}


@pytest.mark.parametrize(("more", "counts"), [("", False), ("[seal]", True)])
def test_a_copy_of_the_whole_project_counts_only_in_a_confined_one(load, more, counts):
    first = own_dockerfile(load(CONFIG + more, {**FILES, "ci/Dockerfile": "FROM a\nCOPY notes /\nCOPY . ."})).digest
    second = own_dockerfile(load(CONFIG + more, {"app/main.py": "edited"})).digest
    assert (first != second) == counts
    assert own_dockerfile(load(CONFIG + more, {"notes": "edited"})).digest != second


def test_no_link_leads_a_build_out_of_the_workspace(load, project):
    write_files(project.home, {"outside/Dockerfile": "FROM a", "outside/key": "hunter2"})
    (project.root / "link").symlink_to(project.home / "outside")
    for keys in ('dockerfile = "link/Dockerfile"', 'dockerfile = "Dockerfile"\ncontext = "link"'):
        with pytest.raises(BadInput, match="outside the workspace"):
            own_dockerfile(load(f"[image]\n{keys}", {"Dockerfile": "FROM a"}))
    assert names_in(load(CONFIG, {"ci/Dockerfile": "FROM a\nCOPY link/key link /"})) == {"link"}


def test_an_edit_of_a_named_file_replaces_the_box_and_a_confined_project_asks_first(fake):
    fake.configure(CONFIG, {**FILES, "ci/Dockerfile": "FROM a\nCOPY req*.txt /\nCOPY . ."}).pibox("up")
    for name, is_replaced in (("notes", False), ("requirements.txt", True), ("req2.txt", True)):
        before = fake.box["Id"]
        write_files(fake.root, {name: "edited"})
        fake.pibox("up")
        assert (fake.box["Id"] != before) == is_replaced, name
    fake.local('[box]\nhide = ["secret"]').pibox("up")
    write_files(fake.root, {"notes": "by the agent"})
    assert "image.dockerfile (its files)" in fake.pibox("up", status=2).stderr
    fake.pibox("status")


def test_a_missing_dockerfile_is_named_with_its_line(fake):
    assert "pibox.toml:4: image.dockerfile names" in fake.configure(CONFIG).pibox("up", status=2).stderr
