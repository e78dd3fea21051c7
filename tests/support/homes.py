"""A home directory and an /opt of the tests' own, for converge without a container."""

import hashlib
import json
import os
from pathlib import Path

from pibox_entry.converge import converge
from pibox_entry.manifest import File, Manifest, Package
from pibox_entry.places import Places
from tests.support.project import write_files


def wants(*names, settings=None, **filters):
    packages = [Package(name, f"/opt/{name}", f"/opt/{name}", filters, "pin") for name in names]
    return Manifest("1.10.0", packages, settings or {}, {})


def image(*packages, settings=None, files=None):
    return Manifest("1.10.0", list(packages), settings or {}, files or {})


def snapshot(folder):
    """Every file and link."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(p.relative_to(folder)): os.readlink(p) if p.is_symlink() else p.read_bytes() for p in paths}


class Home:
    def __init__(self, folder, name="user"):
        self.folder, self.opt = folder.resolve() / name, folder.resolve() / "opt"
        self.agent = self.folder / ".pi/agent"
        self.places = Places(str(self.folder), str(self.agent))
        self.file, self.record = Path(self.places.settings), Path(self.places.record)
        self.agent.mkdir(parents=True)

    def vendor(self, name, files, path="", filters=None, **more):
        write_files(self.opt / name, files)
        return Package(name, str(self.opt / name), str(self.opt / name / path), filters or {}, "pin", **more)

    def default(self, text, executable=False):
        digest = hashlib.sha256(text.encode()).hexdigest()
        write_files(self.opt / "pibox/files", {digest: text})
        return File(str(self.opt / "pibox/files" / digest), digest, executable)

    def write(self, settings):
        self.file.write_bytes(settings if isinstance(settings, bytes) else json.dumps(settings).encode())

    def read(self):
        return json.loads(self.file.read_bytes())

    def converge(self, manifest):
        """The dry run must foretell it, and a second run must plan and write nothing."""
        planned = converge(manifest, self.places, dry_run=True)
        report = converge(manifest, self.places)
        assert report.problems == [] and report == planned
        before = snapshot(self.folder)
        assert converge(manifest, self.places).changes == []
        assert snapshot(self.folder) == before
        return report
