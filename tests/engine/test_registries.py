"""Package managers in a sealed box, with no flag, against mirrors that hold one package each."""

import hashlib
import io
import json
import tarfile
import zipfile

import pytest

from tests.support.project import write_files
from tests.support.provider import Provider
from tests.support.sealed import allowing, inside

CRATE = (
    "cargo init -q --lib --name app --vcs none && echo 'thing = \"1\"' >>Cargo.toml && CARGO_NET_RETRY=0 cargo fetch"
)
INSTALLS = {
    "npm": "npm init -y && npm install --fetch-retries=0 thing && test -e node_modules/thing/package.json",
    "pip": "python3 -m venv v && PIP_RETRIES=0 v/bin/pip install thing && v/bin/python -c 'import thing'",
    "uv": "uv venv && UV_HTTP_RETRIES=0 uv pip install thing && .venv/bin/python -c 'import thing'",
    "go": "go mod init app && go get example.com/thing@v1.0.0 && grep thing go.sum",
    "cargo": f"{CRATE} && grep thing Cargo.lock",
}


def packed(files, *, as_zip):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") if as_zip else tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.writestr(name, text) if as_zip else archive.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.fixture
def mirror(gateway, tmp_path):
    with Provider(gateway, tmp_path) as server:
        manifest = {"name": "thing", "version": "1.0.0"}
        release = manifest | {"dist": {"tarball": f"{server.url}/thing.tgz"}}
        wheel = {"METADATA": "Metadata-Version: 2.1\nName: thing\nVersion: 1.0\n", "RECORD": ""}
        wheel["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        wheel = {f"thing-1.0.dist-info/{name}": text for name, text in wheel.items()} | {"thing.py": ""}
        module = "module example.com/thing\n"
        crate = {"Cargo.toml": '[package]\nname = "thing"\nversion = "1.0.0"\n', "src/lib.rs": ""}
        crate = packed({f"thing-1.0.0/{name}": text for name, text in crate.items()}, as_zip=False)
        listed = {
            "name": "thing",
            "vers": "1.0.0",
            "deps": [],
            "features": {},
            "cksum": hashlib.sha256(crate).hexdigest(),
        }
        files = {
            "npm/thing": {"name": "thing", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}},
            "thing.tgz": packed({"package/package.json": json.dumps(manifest)}, as_zip=False),
            "simple/thing/thing-1.0-py3-none-any.whl": packed(wheel, as_zip=True),
            "go/example.com/thing/@v/v1.0.0.info": {"Version": "v1.0.0"},
            "go/example.com/thing/@v/v1.0.0.mod": module,
            "go/example.com/thing/@v/v1.0.0.zip": packed({"example.com/thing@v1.0.0/go.mod": module}, as_zip=True),
            "cargo/config.json": {"dl": f"{server.url}/{{crate}}.crate"},
            "cargo/th/in/thing": listed,
            "thing.crate": crate,
        }
        write_files(tmp_path, files)
        yield server


def try_each(box, mirror, gateway, tools, more=""):
    groups = sorted({"@pip" if tool == "uv" else f"@{tool}" for tool in tools})
    box.local(more + allowing()).pibox("up")
    for name in ("NPM_CONFIG_USERCONFIG", "NPM_CONFIG_REGISTRY", "PIP_INDEX_URL", "GOPROXY", "CARGO_HOME"):
        box.env.pop(name, None)

    # With no mirror, a group must have the host that its tool asks for. The gateway denies it, so nothing leaves.
    for tool in tools:
        inside(box, f"cd $(mktemp -d) && ! ({INSTALLS[tool]})")
    assert len(box.json("status")["denied"]) >= len(groups)
    box.pibox("allow", ",".join(groups))
    assert box.json("status")["denied"] == []

    with_login = mirror.url.replace("//", "//me:hunter2@")
    cargo = f'source.crates-io.replace-with = "m"\nregistries.m.index = "sparse+{mirror.url}/cargo/"\n'
    own = {".npmrc": f"registry={with_login}/npm/\n", ".cargo/config.toml": cargo}
    own[".config/pip/pip.conf"] = f"[global]\nindex-url = {with_login}/simple\n"
    own[".config/go/env"] = f"GOPROXY={mirror.url}/go\nGOSUMDB=off\n"
    write_files(box.home, own)
    box.local(more + allowing(*groups, f"{gateway}:1"))
    for tool in tools:
        inside(box, f"cd $(mktemp -d) && {INSTALLS[tool]}")
    assert "hunter2" not in inside(box, "env")


def test_npm_and_pip(to_seal, mirror, gateway):
    try_each(to_seal, mirror, gateway, ["npm", "pip"])
    (to_seal.home / ".config/go/env").unlink()
    assert "the box has no go" in to_seal.json("allow", "@go", status=2)["error"]["message"]


@pytest.mark.release
def test_uv_go_and_cargo(to_seal, mirror, gateway):
    try_each(to_seal, mirror, gateway, ["uv", "go", "cargo"], '[tools]\nuv = "*"\ngo-nocgo = "*"\nrust = "*"\n')
