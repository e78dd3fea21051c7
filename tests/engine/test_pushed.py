"""`build --push` and image.from, on a real registry."""

import json

from pibox.system import machine
from pibox.system.engine import engine_on
from tests.support.packages import KIT, declare, simple, tool
from tests.support.project import docker, package, write_files
from tests.support.servers import forget_images_of


def test_a_team_runs_the_image_that_one_of_them_pushed(idle, projects, image_registry):
    reference = f"{image_registry}/team/box:7"
    write_files(idle.home, {".config/pibox/pibox.toml": '[settings]\nmine = "not for the team"\n'})
    idle.configure(KIT.replace("[image]", f'[image]\nfrom = "{reference}"'))
    pushed = idle.json("build", "--push", reference, "--platform", f"linux/{engine_on(machine.HERE).info.architecture}")
    assert pushed["image"]["tag"] == idle.image, "it is of the project's layer alone"
    assert "made for" in idle.json("build", "--platform", "linux/s390x", status=2)["error"]["message"]
    forget_images_of(image_registry)

    mate = projects("mate").copy_of(idle)
    mate.env["PIBOX_BASE"] = "no-such-base"
    asked = mate.pibox("setup", "--locked", status=2)
    assert f"Pulling {reference}" in asked.stderr and f"To let pibox use {reference}" in asked.stderr
    assert reference in mate.pibox("trust").stdout
    done = mate.pibox("setup", "--locked", "--json")
    assert package(json.loads(done.stdout), "pi-fork")["tools"] == ["fork"]
    assert "Building" not in asked.stderr + done.stderr
    image = json.loads(docker("inspect", reference))[0]
    # The containerd image store also lists the digest under the image's local name.
    in_registry = [each for each in image["RepoDigests"] if each.startswith(f"{image_registry}/")]
    assert in_registry == [f"{image_registry}/team/box@{pushed['pushed']['digest']}"]
    labels = {key.rpartition("image.")[2]: text for key, text in image["Config"]["Labels"].items()}
    assert labels["title"] == "project" and labels["description"].startswith("pi 1.10.0 with: hooks,")
    assert mate.json("status")["stale"] is False

    mate.env["PIBOX_BASE"] = idle.env["PIBOX_BASE"]
    write_files(mate.root, {**simple("more", tool("more")), "pibox.local.toml": declare("more"), "hooks/new": ""})
    refused = mate.json("up", status=1)["error"]["message"]
    assert "It lacks more." in refused and "Its hooks has another version or content." in refused
    mate.remove()
