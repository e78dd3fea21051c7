"""The extension files that a package is to have linked, and which of them the user has switched off."""

from __future__ import annotations

import fnmatch
import posixpath
import shlex

from testinfra.host import Host

from .expected import Package
from .settings import Settings

LIST = """
[ -d "$1/extensions" ] && folder=$1/extensions || folder=$1
[ ! -f "$1" ] || echo "offered $1"
for path in "$folder"/*.ts "$folder"/*.js; do [ ! -f "$path" ] || echo "offered $path"; done
for path in "$folder"/*/; do
    if [ -f "$path/index.ts" ] || [ -f "$path/index.js" ]; then echo "offered ${path%/}"
    elif [ -f "$path/package.json" ]; then echo "declared ${path%/}"; fi
done
for path in "$2"/extensions/*.off; do echo "off $path"; echo "off $(readlink "$path")"; done
"""


def stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path).removesuffix(".off"))[0]


class Links:
    def __init__(self, host: Host, package: Package, settings: Settings) -> None:
        output = host.run(f"set -- {shlex.join([package.path, settings.agent])}\n{LIST}").stdout
        lines = [line.partition(" ") for line in output.splitlines()]
        self.offered = {stem(path): path for kind, _, path in lines if kind == "offered"}
        patterns = package.link if isinstance(package.link, list) else ["*"] if self.offered else []
        self.wanted = [name for each in patterns for name in self._matching(each) or [stem(each)]]
        # A folder without an index file may name its extensions in its package.json.
        self.offered |= {stem(path): path for kind, _, path in lines if kind == "declared" and stem(path) in patterns}
        self.off = [name for name in self.wanted if name in {stem(path) for kind, _, path in lines if kind == "off"}]

    def _matching(self, pattern: str) -> list[str]:
        files = {name: posixpath.basename(path) for name, path in self.offered.items()}
        return [name for name, file in files.items() if fnmatch.filter([name, file], pattern)]
