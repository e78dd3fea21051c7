"""What a project's dependencies need from the box: a compiler, a library, a browser or Docker."""

import re
from collections.abc import Collection

from pibox.features.projects.detection.findings import APT, Findings, Install, Unusable
from pibox.project.config import catalog

COMPILER = ("build-essential",)
# Debian packages, by the dependencies of npm, PyPI, RubyGems, cargo and Go that are built with them.
BUILT_WITH = {
    ("nan", "bindings", "prebuild-install", "@mapbox/node-pre-gyp", "node-pre-gyp"): COMPILER,
    ("better-sqlite3", "sqlite3", "node-pty"): COMPILER,
    ("cython", "meson-python", "scikit-build-core", "pybind11", "uwsgi", "cc"): COMPILER,
    ("psycopg2", "psycopg-c", "pq-sys", "gem:pg"): (*COMPILER, "libpq-dev"),
    ("pyodbc",): ("unixodbc",),
    ("cypress",): ("xvfb", "xauth"),
    ("python-magic",): ("libmagic1",),
    ("gem:pandoc-ruby", "pypandoc"): ("pandoc",),
    ("psycopg",): ("libpq5",),
    ("mysqlclient", "mysqlclient-sys", "gem:mysql2"): (*COMPILER, "pkg-config", "default-libmysqlclient-dev"),
    ("python-ldap",): (*COMPILER, "libldap-dev", "libsasl2-dev"),
    ("openssl-sys", "openssl", "native-tls"): (*COMPILER, "pkg-config", "libssl-dev"),
    ("gem:psych",): (*COMPILER, "libyaml-dev"),
}
BUILT_NAMES = [name for names in BUILT_WITH for name in names]
# And by the programs that a project's scripts call, which a box lacks.
PROGRAMS = {name: (name,) for name in ("unzip", "zip", "wget", "lsof", "sqlite3", "ffmpeg", "cmake")} | {
    **{name: (name,) for name in ("pandoc", "zsh", "fish", "memcached", "redis-server")},
    "xvfb-run": ("xvfb", "xauth"),
    "psql|createdb|createuser|dropdb|pg_dump|pg_isready": ("postgresql-client",),
    "mysql|mysqladmin": ("default-mysql-client",),
    "redis-cli": ("redis-tools",),
    "ab|htpasswd": ("apache2-utils",),
    "dot": ("graphviz",),
    "gpg": ("gnupg",),
    "hg": ("mercurial",),
    "svn": ("subversion",),
    "pdftotext|pdfinfo": ("poppler-utils",),
    "protoc": ("protobuf-compiler",),
    "nc": ("netcat-openbsd",),
    "gcc|node-gyp": COMPILER,
}
ALSO_IN_DEBIAN = {package for table in (BUILT_WITH, PROGRAMS) for packages in table.values() for package in packages}
ALSO_IN_DEBIAN |= {"gettext", "imagemagick", "libsqlite3-dev", "libvips"}
ALSO_IN_DEBIAN |= {"libxml2-dev", "libxslt1-dev", "libffi-dev", "zlib1g-dev"}
STARTS_PROGRAMS = re.compile(r"subprocess|child_process|execa|os/exec|process::|Open3|\bsystem\b")
# The first word of a command: in a call that starts it, or in a list in which a flag follows.
STARTED = re.compile(
    r"""(?x) \b(?:run|call|check_output|check_call|Popen|spawn(?:Sync)?|exec(?:File)?(?:Sync)?|Command(?:::new)?|system)
    \(\s*\[?\s*["']([\w-]+)["' ] | [\[(]\s*["']([\w-]+)["'],\s*["']-"""
)
PLAYWRIGHT = {"playwright", "@playwright/test", "playwright-chromium", "pytest-playwright"}
BROWSER = {"puppeteer", "cypress", "karma-chrome-launcher", "gem:cuprite", "gem:ferrum", *PLAYWRIGHT}
UBUNTU = re.compile(r"ubuntu|jammy|noble|resolute|devcontainers/universal|playwright")
NOT_SET_UP = {
    ("gem:playwright-ruby-client",): "If the tests need a browser, add it with: pibox add browser",
    ("karma-firefox-launcher",): 'If the tests need Firefox, add "firefox-esr" to image.apt.',
    ("cypress",): "The box has no Chrome or Firefox. If a script names one, start Cypress with --browser chromium.",
    ("selenium", "selenium-webdriver", "gem:selenium-webdriver"): (
        'If the tests need a browser, add "chromium" and "chromium-driver", or "firefox-esr", to image.apt.'
    ),
}


def add(found: Findings, file: str, dependencies: Collection[str]) -> None:
    """Call this after adding the command that installs them."""
    for names, packages in BUILT_WITH.items():
        if any(name in dependencies for name in names):
            add_packages(found, file, packages)
    if not BROWSER.isdisjoint(dependencies):
        with found.trying(file, "the browser"):
            if UBUNTU.search(found.base):
                raise Unusable("The base image is Ubuntu, which has no Chromium for containers. Use a Debian one.")
            add_packages(found, file, catalog.entries()["browser"].content["image"]["apt"])
            if not PLAYWRIGHT.isdisjoint(dependencies):
                found.last_installs.append(Install(file, [], "link-playwright-browser"))
    if any("testcontainers" in name for name in dependencies):
        found.set(file, ("box", "docker"), True)
    for names, advice in NOT_SET_UP.items():
        for name in (name for name in names if name in dependencies):
            found.skip(file, name.removeprefix("gem:"), advice)


def add_programs(found: Findings, file: str, script: str) -> None:
    for names, packages in PROGRAMS.items():
        if re.search(rf"(?m)(^|[;&|(]|\b(sudo|until|while|if)) *({names}) ", script):
            add_packages(found, file, packages)


def add_programs_of_test(found: Findings, file: str, code: str) -> None:
    if STARTS_PROGRAMS.search(code):
        add_programs(found, file, "\n".join(f"{''.join(groups)} " for groups in STARTED.findall(code)))


def add_packages(found: Findings, file: str, packages: Collection[str]) -> None:
    known = [each.value for each in found.settings if each.path == APT]
    for package in (each for each in packages if each not in known):
        found.set(file, APT, package)
