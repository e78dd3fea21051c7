"""The user's .npmrc. The expected values are those that npm 11 reads from the same text."""

from datetime import UTC, datetime, timedelta

import pytest

from pibox.core.errors import BadInput
from pibox.project.lock.npmrc import SIZE_LIMIT, read_npmrc
from pibox.project.lock.update import cutoff
from pibox.project.workspace import find_workspace
from pibox.targets.container.rules import mirror_variables
from tests.support.project import write_files


@pytest.fixture
def read(load, project, monkeypatch):
    monkeypatch.setenv("TOKEN", "01234#56789")
    monkeypatch.setenv("PLACE", "a.example")

    def read(content):
        write_files(project.home, {".npmrc": content})
        return read_npmrc(load("").workspace)

    return read


READ = {
    "a key in double quotes": ('"@x:registry" = "https://a/"', "@x:registry=https://a/\n"),
    "a key in single quotes": ("'registry'='https://a/'", "registry=https://a/\n"),
    "JSON escapes": (r'"r\u0065gistry"="https:\/\/a/"', "registry=https://a/\n"),
    "an equals sign in a key": (r'"//a/\u003d:_auth"=x', r'"//a/\u003d:_auth"=x' + "\n"),
    "Latin-1 comments": (b"; caf\xe9\nregistry=https://a/ # \xe9t\xe9", "registry=https://a/\n"),
    "comment lines": (" #//a/:_authToken=1\n;registry=https://a/", ""),
    "a comment with a login": ("registry=https://a/ ; was https://me:pw@b/", "registry=https://a/\n"),
    "a comment with a line separator": ("; old\x85registry=https://a/\n#\fproxy=http://a/", ""),
    "a section": ("registry=https://a/\n[old]\nregistry=https://b/", "registry=https://a/\n"),
    "an indented section, which is none": (" [old]\rregistry=https://b/", "registry=https://b/\n"),
    "a value that is emptied": ("proxy=http://a/\nproxy=", ""),
    "a list": ("noproxy[]=a\nnoproxy[]=b", "noproxy=a,b\n"),
    "an escaped comment sign": (r"//a/:_password=x\;y", '//a/:_password="x;y"\n'),
    "variables": ("//${PLACE}/:_authToken=${TOKEN}", '//a.example/:_authToken="01234#56789"\n'),
    "an escaped variable": (r"//a/:_auth=\${TOKEN}", r'//a/:_auth="\\${TOKEN}"' + "\n"),
}


@pytest.mark.parametrize(("content", "passed_on"), READ.values(), ids=READ)
def test_the_file_is_read_as_npm_reads_it(read, content, passed_on):
    npmrc = read(content)
    assert npmrc.public + npmrc.secret == passed_on


def test_a_token_in_quotes_is_redacted(read):
    npmrc = read('"//a/:_authToken"="abcdefghij"\n//b/:_authToken=${TOKEN}')
    assert npmrc.public == "" and npmrc.redact("abcdefghij 01234#56789") == "*** ***"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_utf_16_is_refused(read, encoding):
    with pytest.raises(BadInput, match="not UTF-8"):
        read("registry=https://a/".encode(encoding))


def test_a_file_over_the_limit_is_refused(read):
    assert read("proxy=a".rjust(SIZE_LIMIT, "\n")).public == "proxy=a\n"
    with pytest.raises(BadInput, match="limit of 1 MiB"):
        read("\n" * (SIZE_LIMIT + 1))


def test_a_client_key_is_a_secret_and_an_authority_is_not(read, project):
    certificate = "-----BEGIN CERTIFICATE-----\nQUJD\n-----END CERTIFICATE-----"
    write_files(project.home, {"ca.pem": f"a private key\n{certificate}\n", "key.pem": "the key"})
    npmrc = read("cafile=~/ca.pem\n//a/:keyfile=~/key.pem\nkey=inline")
    assert npmrc.public == 'ca="{}"\n'.format(certificate.replace("\n", "\\n"))
    assert "the key" in npmrc.secret and "key=inline" in npmrc.secret
    with pytest.raises(BadInput, match="in the workspace"):
        read("//a/:keyfile=key.pem")


@pytest.mark.parametrize(
    ("npmrc", "key", "days"),
    [
        ("", None, None),
        ("min-release-age=7", None, 7),
        ("min-release-age=7", "2w", 14),
        ("before=2020-01-01", "0", None),
    ],
)
def test_the_config_overrides_npms_minimum_release_age(load, project, npmrc, key, days):
    write_files(project.home, {".npmrc": npmrc})
    found = cutoff(load(f'[pi]\nmin_release_age = "{key}"' if key else ""))
    assert (found and round((datetime.now(UTC) - datetime.fromisoformat(found)) / timedelta(days=1))) == days


def test_npms_before_is_a_date(load, project):
    write_files(project.home, {".npmrc": "before=2020-01-01"})
    assert cutoff(load("")) == "2020-01-01T00:00:00.000Z"
    write_files(project.home, {".npmrc": "before=soon"})
    with pytest.raises(BadInput, match="before=soon"):
        cutoff(load(""))


def test_a_client_certificate_is_no_obstacle_to_finding_the_mirror(project):
    settings = f"registry=https://mirror.test/\n//mirror.test/:certfile={project.home}/client.pem\n"
    write_files(project.home, {".npmrc": settings, "client.pem": "certificate"})
    assert mirror_variables(["npm"], find_workspace()) == {"NPM_CONFIG_REGISTRY": "https://mirror.test/"}
