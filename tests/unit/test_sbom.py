import base64
import json

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator

from tests.support.packages import declare
from tests.support.project import FIXTURES, ROOT

STARTER = ROOT / "examples/starter"


def test_the_bill_of_materials_is_valid_and_has_every_pin(project):
    lock = json.loads((STARTER / "pibox.lock").read_text())
    tools = json.loads((FIXTURES / "formats/2/pibox.lock").read_text())["tools"]
    lock |= {"format": 2, "tools": tools, "base": {"image": "node:24-trixie-slim", "digest": "sha256:" + "b" * 64}}
    source = "git@example.com:me/own"
    lock["packages"]["own"] = {"source": source, "name": "left-pad", "version": "1.0.0", "commit": "c" * 40}
    config = (STARTER / "pibox.toml").read_text() + declare("own", source=source) + "[tools]\n"
    config += "".join(f'{name} = "{pin["wanted"]}"\n' for name, pin in tools.items())
    project.configure(config, {"pibox.lock": lock}, pi="").pibox("trust")
    text = project.pibox("export", "sbom").stdout
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None

    bom = json.loads(text)
    components = {each["bom-ref"]: each for each in bom["components"]}
    pi = components["/opt/pi"]
    assert pi["purl"] == f"pkg:npm/%40earendil-works/pi-coding-agent@{lock['pi']['version']}"
    assert bytes.fromhex(pi["hashes"][0]["content"]) == base64.b64decode(lock["pi"]["integrity"].partition("-")[2])
    assert all(
        components[f"/opt/pi/{place}"]["version"] == node["version"] for place, node in lock["pi"]["tree"].items()
    )
    assert "purl" not in components["/opt/own"], "it is not the left-pad on npm"
    files = [path for pin in tools.values() for build in pin["platforms"].values() for path in build["packages"]]
    assert sum(each.get("purl", "").startswith("pkg:conda/") for each in components.values()) == len(files) > 0
    edges = {each["ref"]: each.get("dependsOn", []) for each in bom["dependencies"]}
    assert "/opt/pi/node_modules/@earendil-works/pi-ai" in edges["/opt/pi/node_modules/@earendil-works/pi-agent-core"]


def test_an_outdated_lock_gives_no_bill(project):
    project.with_pi_locked().configure(declare("new", source="npm:new"))
    assert "out of date" in project.pibox("export", "sbom", status=1).stderr


def test_a_base_from_a_dockerfile_is_not_listed_as_the_default_image(project):
    project.with_pi_locked().configure('[image]\ndockerfile = "Dockerfile"', {"Dockerfile": "FROM debian:13\n"})
    project.pibox("trust")
    components = json.loads(project.pibox("export", "sbom").stdout)["components"]
    assert [each["name"] for each in components if each["type"] == "container"] == ["Dockerfile"]
