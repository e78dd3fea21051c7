"""The spending cap, against pi's own count and a mock that reports known tokens."""

import json
import shlex

import pytest

from tests.support.project import AGENT, docker, findings, write_files
from tests.support.replies import CACHED, INPUT, OUTPUT, WORDS
from tests.support.sealed import AZURE, BEDROCK, inside, talk
from tests.support.servers import eventually

PRICES = "prices.m = { input = 100, output = 1000, cache_read = 10 }"
ONE_REPLY = (INPUT * 100 + CACHED * 10 + OUTPUT * 1000) / 1e6
OWN = {"providers": {"mine": {"api": "openai-completions", "baseUrl": "https://model.test", "models": [{"id": "m"}]}}}


def capped(box, internet, dollars):
    cap = "" if dollars is None else f"max_cost = {dollars}"
    table = f'[seal.providers.mine]\nkey_env = "THE_KEY"\nurl = "https://model.test"\n{PRICES}\n'
    return box.local(f'[seal]\nproxy = "{internet.url}"\n{cap}\n{table}')


@pytest.fixture
def box(to_seal):
    to_seal.seed({".pi/agent/models.json": OWN, ".pi/agent/settings.json": {"defaultProvider": "mine"}})
    return to_seal


def curl(path, *headers, **body):
    url = f"http://127.0.0.1:18129/mine/model.test{path}"
    options = [word for header in headers for word in ("-H", header)]
    return shlex.join(["curl", "-sN", "-m", "100", *options, "-d", json.dumps({"model": "m", **body}), url])


def spent(box):
    return box.json("status")["spending"]["today"]


def test_the_gateway_counts_what_pi_counts_in_every_api(to_seal, internet):
    urls = {"amazon-bedrock": BEDROCK, "azure": AZURE}
    names = [*urls, "anthropic", "openai", "google", "google-vertex", "mistral", "openrouter", "opencode"]
    tables = "".join(
        f'[seal.providers.{name}]\nkey_env = "THE_KEY"\n' + (f'url = "{urls[name]}"\n' if name in urls else "")
        for name in names
    )
    said = talk(to_seal.local(f'[seal]\nproxy = "{internet.url}"\nmax_cost = 100\n{tables}'), *names)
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

    with box.start("exec", "--", "sh", "-c", curl("/responses", "X-Pause-After: 1", input="x" * 30_000)) as client:
        client.stdout.readline()
        docker("kill", f"{box.container}-gateway")
    box.pibox("down")
    assert spent(box) >= cut + 1, "the count outlives the gateway and the box"
    box.pibox("down", "--volume")
    assert spent(box) == 0


def test_what_cannot_be_metered_is_refused(box, internet):
    refused = {
        curl("/chat/completions", model="other"): "[seal.providers.mine.prices.other]",
        curl("/embeddings"): "cannot meter this kind of request",
        curl("/responses", "Upgrade: websocket"): "WebSocket",
        curl("/responses", background=True): "sets background",
        curl("/responses", service_tier="priority"): "sets service_tier",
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
    inside(capped(box, internet, None), ";".join(refused))
    assert len(internet.asked) == 1 + len(refused), "without a cap, each of them is passed on"
    assert "spending" not in box.json("status")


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
