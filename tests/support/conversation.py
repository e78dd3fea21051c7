"""Has one real pi talk to many models, for two turns each. It is run in the box, with this file on stdin."""

import json
import signal
import subprocess
import sys


def main(wanted):
    """`wanted` has [provider, model id] pairs, or a provider's name for one model of each of its APIs."""
    pi = subprocess.Popen(
        ["pi", "--offline", "--mode", "rpc"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def send(kind, until=None, **fields):
        print(json.dumps({"type": kind, **fields}), file=pi.stdin, flush=True)
        for event in map(json.loads, pi.stdout):
            assert event.get("success", True), event
            if event["type"] == (until or "response"):
                return event
        raise AssertionError("pi ended")

    chosen = {}
    for model in send("get_available_models")["data"]["models"]:
        if [model["provider"], model["id"]] in wanted:
            chosen[model["provider"], model["id"]] = model
        elif model["provider"] in wanted:
            best = chosen.setdefault((model["provider"], model["api"]), model)
            if model["cost"]["output"] > 0 >= best["cost"]["output"]:
                chosen[model["provider"], model["api"]] = model
    results = []
    for _, model in sorted(chosen.items()):
        send("new_session")
        send("set_model", provider=model["provider"], modelId=model["id"])
        replies = [send("prompt", "agent_end", message=text)["messages"][-1] for text in ("One", "Two")]
        results.append(
            {
                **{key: model[key] for key in ("provider", "api", "id")},
                "said": [reply.get("errorMessage") or reply["content"][0]["text"] for reply in replies],
                "cost": sum(reply["usage"]["cost"]["total"] for reply in replies),
            }
        )
    pi.stdin.close()
    pi.wait()
    print(json.dumps(results))


if __name__ == "__main__":
    signal.alarm(240)
    main(json.loads(sys.argv[1]))
