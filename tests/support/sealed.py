"""What the tests of a sealed box share."""

import fcntl
import hashlib
import json
import re
import sys
from datetime import date
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from pibox.project.config import providers
from tests.support.project import AGENT, docker, run
from tests.support.servers import make_certificates

NAME = "host.docker.internal"  # as a gateway calls the tests' bridge
BEDROCK, AZURE = "https://bedrock-runtime.eu-west-1.amazonaws.com", "https://mine.openai.azure.com"
OTHER_HOSTS = [NAME, "git.test", "model.test", "site.test", "platform.claude.com", "auth.openai.com"]


@cache
def certificates():
    """A folder with an authority and one certificate for every mock. An image trusts it, so all workers share it."""
    urls = [BEDROCK, AZURE, *(each["url"] for each in providers.sealable().values() if "url" in each)]
    hosts = {*OTHER_HOSTS, *providers.group("@aws:eu-west-1"), *(urlsplit(url).hostname for url in urls)}
    names = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in sorted(hosts))])
    folder = Path(sys.prefix, "test-cache", f"tls-{date.today()}-{hashlib.sha256(names.encode()).hexdigest()[:8]}")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "server.pem").exists():
            make_certificates(folder, names)
    return folder


def allowing(*entries):
    return f"[seal]\nallow = {json.dumps(entries)}\n"


def inside(box, script, *flags, **options):
    return box.pibox("exec", *flags, "--", "bash", "-o", "pipefail", "-ec", script, **options).stdout.strip()


def status_of(box, url, options=""):
    return inside(box, f"curl -s -m 30 -o /dev/null -w '%{{http_code}}' {options} '{url}' || true")


def base_urls(box):
    return {name: each["baseUrl"] for name, each in json.loads(box.sh(f"cat {AGENT}/models.json"))["providers"].items()}


def assert_nowhere(box, *secrets):
    """Searches the box, what the engine shows of its containers, what pibox printed, and pibox's own files."""
    script = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; tar -cf- ~ . /tmp /run /dev/shm /etc /opt/pibox; true"
    found = box.pibox("exec", "--", "sh", "-c", script, text=False).stdout.decode("latin-1")
    assert "PIBOX_SEAL" in found
    for name in docker("ps", "--quiet", f"--filter=name={box.container}").split():
        logs = run("docker", "logs", name, status=None)
        found += docker("inspect", name) + docker("top", name) + logs.stdout + logs.stderr
    found += box.said + run("grep", "-r", "", box.home).stdout
    assert secrets and not [secret for secret in secrets if secret in found]
    return found


def talk(box, *wanted):
    """Returns what pi was told by each model, and what pi thinks that it cost."""
    script = Path(__file__).with_name("conversation.py").read_text()
    return json.loads(box.pibox("exec", "--", "python3", "-", json.dumps(wanted), input=script).stdout)


def comparable(requests):
    """Leaves out what differs between any two requests: ids that pi makes up, and how the connection is kept."""
    return [
        json.loads(re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID", json.dumps(described)))
        for described in map(_described, requests)
    ]


def _described(request):
    headers = {
        name: value for name, value in request.headers.items() if name not in ("connection", "sec-websocket-key")
    }
    if headers.get("accept-encoding", "").startswith("br, gzip, deflate"):  # Node offers more over https than over http
        headers["accept-encoding"] = "gzip, deflate"
    if "aws-sdk" in headers.get("user-agent", ""):  # N says that the SDK was given an address
        headers["user-agent"] = headers["user-agent"].replace(" m/N,", " m/")
    body = request.body
    if headers.get("content-encoding") == "zstd":
        body = run("zstd", "--decompress", input=body, text=False).stdout
        del headers["content-length"]
    return {"method": request.method, "url": request.url, **headers, "body": body.decode()}
