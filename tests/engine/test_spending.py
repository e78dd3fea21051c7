"""The spending cap, against pi's own count and a mock that reports known tokens."""

import json
import shlex
import socket
import threading
from datetime import date

import pytest

from pibox.project.workspace import Workspace
from pibox.system.engine import labels
from tests.support import billed
from tests.support.project import AGENT, docker, findings, write_files
from tests.support.replies import CACHED, INPUT, OUTPUT, WORDS
from tests.support.sealed import AZURE, BEDROCK, base_urls, inside, talk
from tests.support.servers import eventually

NEWEST = ".cache/pibox/prices.json"
PRICES = "prices.m = { input = 100, output = 1000, cache_read = 10 }"
ONE_REPLY = (INPUT * 100 + CACHED * 10 + OUTPUT * 1000) / 1e6
OWN = {"providers": {"mine": {"api": "openai-completions", "baseUrl": "https://model.test", "models": [{"id": "m"}]}}}


def capped(box, internet, dollars):
    cap = "" if dollars is None else f"max_cost = {dollars}"
    table = f'[seal.providers.mine]\nkey_env = "THE_KEY"\nurl = "https://model.test"\n{PRICES}\n'
    return box.local(f'[seal]\nproxy = "{internet.url}"\n{cap}\n{table}')


@pytest.fixture(autouse=True)
def _no_newer_prices(to_seal):
    write_files(to_seal.home, {NEWEST: json.dumps({"day": str(date.today()), "models": []})})


@pytest.fixture
def box(to_seal):
    to_seal.seed({".pi/agent/models.json": OWN, ".pi/agent/settings.json": {"defaultProvider": "mine"}})
    return to_seal


def curl(path, *headers, at="mine/model.test", **body):
    url = f"http://127.0.0.1:18129/{at}{path}"
    options = [word for header in headers for word in ("-H", header)]
    return shlex.join(["curl", "-sN", "-m", "100", *options, "-d", json.dumps({"model": "m", **body}), url])


def spent(box):
    return box.json("status")["spending"]["today"]


def cost_of(box, script):
    """Returns what a script adds to the count, without the time that `pibox status` takes."""

    def count():
        reader = ["exec", f"{box.container}-gateway", "sh", "-c", "cat /run/pibox/spending/day-* 2>&-; true"]
        return sum(map(float, docker(*reader).split()))

    before = count()
    said = box.sh(f"({script}) | tr -cd '[:print:]'")
    assert "pibox billing" not in said
    return count() - before


def sealing(box, internet, *names, cap=100):
    urls = {"amazon-bedrock": BEDROCK, "azure": AZURE}
    tables = "".join(
        f'[seal.providers.{name}]\nkey_env = "THE_KEY"\n' + (f'url = "{urls[name]}"\n' if name in urls else "")
        for name in names
    )
    return box.local(f'[seal]\nproxy = "{internet.url}"\nmax_cost = {cap}\n{tables}')


def test_each_kind_of_billed_usage_costs_what_pi_ai_says_it_does(to_seal, internet):
    box = sealing(to_seal, internet, *{row.provider for row in billed.ROWS.values()})
    wanted = json.loads(
        inside(box, billed.PRICING, input=json.dumps([each._asdict() for each in billed.ROWS.values()]))
    )
    routes = {name: url.split("/", 3)[3] for name, url in base_urls(box).items()}

    def ask(row):
        return curl(
            row.path, f"X-Events: {json.dumps(row.events)}", at=routes[row.provider], model=row.model, stream=True
        )

    counted = {name: cost_of(box, ask(row)) for name, row in billed.ROWS.items()}
    assert counted == pytest.approx(dict(zip(billed.ROWS, wanted, strict=True)), abs=1e-8)
    assert len(internet.asked) == len(billed.ROWS)

    # A prompt with a large image is cut off. Opus takes $5 for a million tokens, and an image has a few thousand.
    data = "A" * 2**20
    for image in (
        {"source": {"type": "base64", "media_type": "image/png", "data": data}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        {"image_url": {"url": f"data:image/png;base64,{data}"}},
        {"inlineData": {"mimeType": "image/png", "data": data}},
        {"image": {"format": "png", "source": {"bytes": data}}},
        {"type": "text", "text": f"data:image/png;base64,{data}"},
    ):
        box.put("/tmp/body", {"model": "claude-opus-5", "messages": [{"content": [image]}]})
        url = f"http://127.0.0.1:18129/{routes['anthropic']}/v1/messages"
        dollars = cost_of(box, f"curl -s -H 'X-Hang-Up: 1' -d @/tmp/body {url}")
        assert dollars > 1.7 if "text" in image else 0.005 < dollars < 0.025


def test_the_higher_of_the_locked_and_the_newest_price_counts(to_seal, internet):
    """In the locked pi, the first model has half the price that it has had since, and the second is missing."""
    (to_seal.home / NEWEST).unlink()
    box = sealing(to_seal, internet, "google", "anthropic")
    box.pibox("up")
    flash = curl("/models/gemini-3.8-flash:streamGenerateContent", at="google/generativelanguage.googleapis.com")
    assert cost_of(box, flash) >= (INPUT * 1.5 + OUTPUT * 7.5) / 1e6
    assert cost_of(box, curl("/v1/messages", at="anthropic/api.anthropic.com", model="claude-opus-5-6")) > 0

    # Without a registry, yesterday's prices hold.
    saved = json.loads((box.home / NEWEST).read_text())
    write_files(box.home, {NEWEST: json.dumps(saved | {"day": "2020-01-01"})})
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        box.env["npm_config_registry"] = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert "gave no answer" in box.pibox("up").stderr
    assert json.loads((box.home / NEWEST).read_text()) == saved


def test_the_gateway_counts_what_pi_counts_in_every_api(to_seal, internet):
    names = ["amazon-bedrock", "azure", "anthropic", "openai", "google", "google-vertex", "mistral", "openrouter"]
    said = talk(sealing(to_seal, internet, *names, "opencode"), *names, "opencode")
    assert len({each["api"] for each in said}) == 8
    assert [each for each in said if each["said"] != [WORDS, WORDS] or not each["cost"]] == []
    assert spent(to_seal) == pytest.approx(sum(each["cost"] for each in said), abs=2e-6)
    assert {check["status"] for check in to_seal.json("verify")["checks"]} == {"pass"}


def test_plain_failed_and_cut_off_replies(box, internet):
    plain = ["/v1/messages", "/responses", "/chat/completions", "/models/m:generateContent", "/model/m/converse"]
    inside(capped(box, internet, 100), ";".join(curl(path, "X-Plain: 1") for path in plain))
    inside(box, curl("/responses", "X-Status: 429"))
    before = spent(box)
    assert before == pytest.approx(len(plain) * ONE_REPLY)

    # Anthropic reports the input first, and the mock then holds back the rest.
    held_back = curl("/v1/messages", "X-Pause-After: 3", max_tokens=50)
    with box.start("exec", "--", "sh", "-c", held_back) as client:
        assert any(WORDS in line for line in client.stdout), "a chunk is passed on before the reply ends"
        client.terminate()
    eventually(lambda: spent(box) > before + 0.12)
    cut = spent(box)
    assert cut <= before + 0.12 + 0.05 + 1e-6

    # What has arrived counts, also from a provider that has ignored the request's limit.
    inside(box, curl("/chat/completions", "X-Pause-After: 1", max_tokens=1) + " -m 5", status=28)
    eventually(lambda: spent(box) > cut + len(WORDS) / 3 * 1000 / 1e6)

    assert cost_of(box, curl("/responses", "X-Hang-Up: 1", input="x" * 30_000)) > 1

    # The reply is silent, and its estimate grows by $0.10 a second.
    cut = spent(box)
    with box.start("exec", "--", "sh", "-c", curl("/responses", "X-Pause-After: 0")):
        eventually(lambda: spent(box) >= cut + 0.2)
        docker("kill", f"{box.container}-gateway")
    box.pibox("down")
    assert spent(box) >= cut + 0.2, "the count outlives the gateway and the box"
    box.pibox("down", "--volume")
    assert spent(box) == 0


def test_a_provider_that_is_down_costs_nothing_and_one_that_hangs_up_does(box, internet):
    with socket.socket() as plain:
        plain.bind(("127.0.0.1", 0))
        urls = {"plain": f"http://127.0.0.1:{plain.getsockname()[1]}", "tls": "https://untrusted.test"}
        tables = (
            f'[seal.providers.{name}]\nkey_env = "THE_KEY"\nurl = "{url}"\n{PRICES}\n' for name, url in urls.items()
        )
        box.local(f'[seal]\nproxy = "{internet.url}"\nmax_cost = 9\n{"".join(tables)}')
        asking = [curl("/responses", at=at, input="x" * 30_000) for at in ("plain/127.0.0.1", "tls/untrusted.test")]
        assert inside(box, ";".join(asking)).count("does not answer") == 2
        eventually(lambda: spent(box) == 0)

        def hang_up():
            with plain.accept()[0] as connection:
                connection.recv(1)

        plain.listen()
        threading.Thread(target=hang_up, daemon=True).start()
        inside(box, f"{asking[0]}; sleep 2")
        assert spent(box) > 1


def test_streams_run_together_in_every_box_until_they_cross_the_one_cap(to_seal, internet):
    box, anthropic = sealing(to_seal, internet, "anthropic", cap=2), "anthropic/api.anthropic.com"
    box.pibox("up")
    box.pibox("up", "--box", "second")
    request = {"at": anthropic, "model": "claude-opus-5", "stream": True, "max_tokens": 128_000, "system": "x" * 15_000}
    four = " & ".join([curl("/v1/messages", "X-Pause-After: 1", **request)] * 4) + " & wait"
    clients = [box.start("exec", *flags, "--", "sh", "-c", four) for flags in ([], ["--box", "second"])]
    eventually(lambda: len(internet.asked) == 8)
    assert [each.poll() for each in clients] == [None, None]

    # A plain request cannot be ended, so it waits for room for all of its output, also for another box's requests.
    plain = curl("/v1/messages", **request | {"stream": False}) + " -m 2"
    box.pibox("up", "--box", "third")
    inside(box, plain, "--box", "third", status=28)

    # This one reports more output than the cap allows, and then stays open like the others.
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": 1, "output_tokens": 80_000}}}, {}]
    inside(box, curl("/v1/messages", f"X-Events: {json.dumps(events)}", "X-Pause-After: 1", **request), status=18)
    assert [each.communicate(timeout=30)[0].count("message_stop") for each in clients] == [0, 0]
    assert len(internet.asked) == 9 and "spending cap of $2.00" in inside(box, plain, "--box", "third")
    assert box.json("status", "--box", "second")["spending"]["today"] == spent(box) > 2

    # A new cap reaches a box without any command for it.
    sealing(box, internet, "anthropic", cap=50).pibox("up")
    third = Workspace(box.root, None, box="third").name
    assert WORDS in docker("exec", third, "sh", "-c", plain)


def test_the_count_that_a_named_box_kept_apart_joins_the_workspace_s(box, internet):
    name = Workspace(capped(box, internet, 5).root, None, box="old").name
    docker("volume", "create", f"--label={labels.SPENDING}={name}", f"{name}-spending")
    script = f"chmod 1777 /s; echo 1.5 >/s/day-{date.today()}; chown 65534 /s/*"
    docker("run", "--rm", f"--volume={name}-spending:/s", "--entrypoint=sh", box.image, "-c", script)
    assert spent(box) == 1.5
    inside(box, curl("/responses"))
    assert spent(box) == pytest.approx(1.5 + ONE_REPLY) and not docker("volume", "ls", "-q", f"--filter=name={name}")


def test_a_restarted_gateway_is_seen_and_repaired(box, internet):
    inside(capped(box, internet, 5), "true")
    docker("restart", f"{box.container}-gateway")
    assert "lost its config" in box.pibox("status").stdout
    assert WORDS in inside(box, curl("/responses"))


def test_what_cannot_be_metered_is_refused(box, internet):
    refused = {
        curl("/chat/completions", model="other"): "[seal.providers.mine.prices.other]",
        curl("/embeddings"): "cannot meter this kind of request",
        curl("/responses", "Upgrade: websocket"): "WebSocket",
        curl("/responses", background=True): "sets background",
        curl("/responses", service_tier="priority"): "sets service_tier",
        curl("/model/m/converse", serviceTier={"type": "priority"}): "sets serviceTier",
        curl("/models/m:generateContent", serviceTier="SERVICE_TIER_PRIORITY"): "sets serviceTier",
        curl("/responses", "Content-Encoding: zstd"): "must be JSON",
    }
    capped(box, internet, 100).pibox("up")
    priced = {"id": "other", "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0.001)}
    box.put(f"{AGENT}/models.json", {"providers": {"mine": OWN["providers"]["mine"] | {"models": [priced]}}})
    for command, words in refused.items():
        assert words in inside(box, command)
    assert internet.asked == []
    assert [row["verdict"] for row in box.json("logs", "--network")["requests"]] == ["refused"]
    inside(box, "curl -sf http://127.0.0.1:18129/mine/model.test/models")
    assert cost_of(box, f"{curl('/models/m:countTokens')}; {curl('/responses/input_tokens')}") == 0
    inside(capped(box, internet, None), ";".join(refused))
    assert len(internet.asked) == 3 + len(refused), "without a cap, each of them is passed on"
    assert "spending" not in box.json("status")


@pytest.mark.journey
def test_past_the_cap_pi_is_told_once_and_a_raise_applies_at_once(box, internet):
    capped(box, internet, 0.5).pibox("up")
    answers = inside(box, " & ".join([curl("/chat/completions", max_tokens=600)] * 8) + " & wait")
    assert (len(internet.asked), answers.count("billing_error")) == (2, 6)
    assert 0.5 <= spent(box) <= 0.5 + ONE_REPLY
    assert "The spending cap is reached" in box.pibox("status").stdout
    events = box.pibox("pi", "--offline", "--model", "mine/m", "--mode", "json", "-p", "Go", status=None).stdout
    assert "raise max_cost" in events and "auto_retry_start" not in events

    gateway = docker("inspect", "--format={{.Id}}", f"{box.container}-gateway")
    capped(box, internet, 5)
    assert "another spending cap" in " ".join(findings(box.json("verify", status=1), "fail").values())
    assert inside(box, "pi --offline --model mine/m -p Go") == WORDS
    assert docker("inspect", "--format={{.Id}}", f"{box.container}-gateway") == gateway

    docker("run", "--rm", f"--volume={box.container}-spending:/s", "--entrypoint=chmod", box.image, "-R", "a-w", "/s")
    assert "cannot record" in inside(box, curl("/chat/completions")) and len(internet.asked) == 3


def test_a_run_uses_the_same_meter(box, internet):
    capped(box, internet, 1.5)
    write_files(box.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    box.git("init", "--quiet")
    box.git("commit", "--quiet", "--allow-empty", "--message=one")
    # pi knows no price for the model, and sees none of these requests.
    options = json.dumps({"method": "POST", "body": '{"model": "m"}'})
    url = "http://127.0.0.1:18129/mine/model.test/responses"
    spender = f'export default async () => {{ for (const _ of "12") await (await fetch("{url}", {options})).text() }}'
    box.seed({".pi/agent/extensions/spender.js": spender})

    def run_with(*flags):
        done = box.pibox("run", "Go", "--json", *flags, "--", "--model", "mine/m", status=1)
        return json.loads(done.stdout)["runs"][0]

    first = run_with("--max-cost", "0.5")
    assert (first["state"], first["cost"]) == ("over-budget", pytest.approx(2 * ONE_REPLY))
    second = run_with()
    assert second["state"] == "over-budget" and "spending cap of $1.50" in second["reason"]
    assert spent(box) == pytest.approx(4 * ONE_REPLY)
