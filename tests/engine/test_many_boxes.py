"""Several boxes at once, and the list of them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.support.project import AGENT, docker


def test_twenty_boxes_at_once_on_one_image(idle):
    names = [f"agent{number}" for number in range(20)]
    racing = [idle.start("up", "--box", name, "--json") for name in [*names, names[0], names[0]]]
    ups = [json.loads(each.communicate()[0]) for each in racing]
    assert [up.get("error") for up in ups] == [None] * 22
    assert len({up["container"]["id"] for up in ups}) == 20 and len({up["image"]["id"] for up in ups}) == 1
    with ThreadPoolExecutor(3) as pool:
        proofs = list(pool.map(lambda name: idle.json("verify", "--box", name), names))
    assert {check["status"] for proof in proofs for check in proof["checks"]} == {"pass"}
    listed = [each for each in idle.json("list")["boxes"] if each["workspace"] == str(idle.root)]
    assert [(each["box"], each["state"]) for each in listed] == [(name, "running") for name in sorted(names)]
    assert idle.json("down", "--box", "agent1", "--volume", status=1)["error"]["code"] == "volume-busy"
    assert "pibox up --box other" in idle.json("verify", "--box", "other", status=3)["error"]["hint"]


def test_two_projects_share_a_login_and_a_lost_one_is_listed(box, projects):
    other = projects("other").copy_of(box).local(f'[box]\nvolume = "{box.volume}"\n')
    box.put(f"{AGENT}/auth.json", {"groq": {"type": "api_key", "key": "shared"}})
    assert other.pibox("pi", "auth", "print-api-key", "--provider", "groq").stdout == "shared\n"
    shutil.rmtree(other.root)
    docker("stop", other.container)

    def listed():
        every = box.json("list", cwd=box.home)["boxes"]
        return {(e["name"], e["state"], e["workspace_exists"]) for e in every if e["volume"] == box.volume}

    assert listed() == {(box.container, "running", True), (other.container, "stopped", False)}
    assert f"{other.root} (gone)" in box.pibox("list").stdout
    docker("rm", other.container)
    box.pibox("down")
    assert listed() == {(None, "absent", True)}
