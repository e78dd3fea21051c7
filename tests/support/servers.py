"""An npm registry on loopback, and git repositories."""

import base64
import hashlib
import io
import json
import os
import socket
import ssl
import subprocess
import tarfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support.project import docker, run, write_files


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@contextmanager
def serving(*command, port):
    def listens():
        assert server.poll() is None, f"{command[0]} ended"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(listens)
            yield
        finally:
            server.kill()


@contextmanager
def registry_in(folder):
    """The address of an image registry. The engine's copies of its images go at the end."""
    port = free_port()
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(folder / "store")}}}
    (folder / "registry.yml").write_text(json.dumps(config | {"http": {"addr": f"127.0.0.1:{port}"}}))
    with serving("docker-registry", "serve", folder / "registry.yml", port=port):
        yield f"127.0.0.1:{port}"
    forget_images_of(f"127.0.0.1:{port}")


def forget_images_of(registry):
    for line in docker("images", "--digests", "--format={{.Repository}} {{.Tag}} {{.Digest}}").splitlines():
        name, tag, digest = line.split()
        if name.startswith(f"{registry}/"):
            docker("rmi", f"{name}:{tag}", f"{name}@{digest}", status=None)


def make_certificates(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    make = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    run(*make, "-subj", "/CN=Test authority", "-keyout", "authority.key", "-out", "authority.pem", cwd=folder)
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", f"subjectAltName={name}"]
    signed += ["-addext", "basicConstraints=critical,CA:FALSE"]
    run(*make, *signed, "-subj", "/CN=Test server", "-keyout", "key.pem", "-out", "server.pem", cwd=folder)


def tls_context(folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "key.pem")
    return context


class Registry(ThreadingHTTPServer):
    """Private: behind the authority in that folder, and closed without the token. A client can use its certificate."""

    token = "npm_0nlyTheBuildSecretMayHoldThis"

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _RegistryHandler)
        self.authority, self.url = folder / "authority.pem", f"https://127.0.0.1:{self.server_port}/"
        self.needs_certificate = False
        self.packuments, self.tarballs, self.requests = {}, {}, []
        context = tls_context(folder)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.load_verify_locations(self.authority)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def publish(self, files, days_ago=100):
        manifest, buffer = json.loads(files["package.json"]), io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
            for name, text in files.items():
                member = tarfile.TarInfo(f"package/{name}")
                member.size, member.mode, member.uid = len(text.encode()), 0o600, 4242
                tar.addfile(member, io.BytesIO(text.encode()))
        name, version = manifest["name"], manifest["version"]
        path = f"{name}/-/{name.split('/')[-1]}-{version}.tgz"
        self.tarballs[path] = buffer.getvalue()
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(buffer.getvalue()).digest()).decode()
        packument = self.packuments.setdefault(name, {"name": name, "versions": {}})
        packument["versions"][version] = {**manifest, "dist": {"tarball": self.url + path, "integrity": integrity}}
        packument["dist-tags"] = {"latest": version}
        published = datetime.now(UTC) - timedelta(days=days_ago)
        packument.setdefault("time", {})[version] = published.isoformat(timespec="milliseconds")[:-6] + "Z"


class _RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry, path = self.server, unquote(self.path[1:])
        registry.requests.append(path)
        lacks_certificate = registry.needs_certificate and not self.connection.getpeercert()
        if lacks_certificate or self.headers["Authorization"] != f"Bearer {registry.token}":
            status, body = 401, b"{}"
        elif path in registry.packuments:
            status, body = 200, json.dumps(registry.packuments[path]).encode()
        else:
            status, body = (200, registry.tarballs[path]) if path in registry.tarballs else (404, b"{}")
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Repository:
    def __init__(self, folder, branch="master"):
        self.folder, self.url = folder, f"file://{folder}"
        folder.mkdir(parents=True)
        self.git("init", f"--initial-branch={branch}")

    def git(self, *arguments):
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        return run("git", *identity, *arguments, cwd=self.folder, env=environment).stdout.strip()

    def commit(self, files):
        write_files(self.folder, files)
        self.git("add", "--all")
        self.git("commit", "--message=Change")
        return self.git("rev-parse", "HEAD")
