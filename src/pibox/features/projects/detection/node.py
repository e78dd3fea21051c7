"""Reads package.json, and the files of npm, pnpm, Yarn and Bun."""

import posixpath
import re
from typing import Any, NamedTuple

import nodesemver

from pibox.features.projects.detection import needs
from pibox.features.projects.detection.files import LOCK_LIMIT, WORKFLOWS, ProjectFiles
from pibox.features.projects.detection.findings import (
    BASE_NODE,
    RANGE_LIMIT,
    Findings,
    Install,
    Unusable,
    expect,
    one_line,
    table_at,
)
from pibox.features.projects.detection.workflows import named_in_ci, runs_before_tests
from pibox.project.private_paths import is_pattern, matching

PACKAGE_JSON, PNPM_WORKSPACE = "package.json", "pnpm-workspace.yaml"
MAJORS = (BASE_NODE, "22", "20", "18", "16", "14", "26", "28")  # in the order of preference
OLDEST_NODE = "16"
# Their install scripts fetch a ready program, or print a message. Any other may compile.
NEVER_COMPILED = re.compile(
    r"""(?x) esbuild|fsevents|core-js(-pure)?|@swc/core|sharp|protobufjs|husky|nx|unrs-resolver|msw|workerd|cypress
    | @parcel/watcher|@biomejs/biome|@tailwindcss/oxide|(@?playwright|puppeteer|lefthook|@?prisma).*|simple-git-hooks
    | es5-ext|vue-demi|@scarf/scarf|@nestjs/core|aws-sdk"""
)
INSTALLS = r"\b(npm (ci|install|i)|(pnpm|yarn|bun) (install|i)|yarn)( +--(?!global)[\w=-]+)* *($|[;&|\n)])"
NAME = r"((?:@[\w.-]+/)?[\w.-]+)"
# These install git hooks, which a box may not do. Hooks that the user has installed still run there.
WITHOUT_GIT_HOOKS = {"husky": "HUSKY=0", "simple-git-hooks": "SKIP_INSTALL_SIMPLE_GIT_HOOKS=1"}
WITH_PLUG_AND_PLAY = (
    "With Plug'n'Play, an install in the box would replace your own .pnp.cjs. If you work only in the box, add "
    "`yarn install --immutable` to box.on_create. Or set `nodeLinker: node-modules` in .yarnrc.yml."
)


class Manager(NamedTuple):
    name: str
    locks: tuple[str, ...]
    install: str  # exactly what the lock has
    install_unlocked: str  # which writes no lock
    locked_name: str  # finds the names of the packages in a lock
    versions: tuple[tuple[str, str], ...] = (("", "*"),)  # of the tool, each after a pattern for the locks it reads


MANAGERS = (
    Manager(
        "pnpm",
        ("pnpm-lock.yaml",),
        "pnpm install --frozen-lockfile --config.confirmModulesPurge=false",
        "pnpm install --no-lockfile --config.confirmModulesPurge=false",
        rf"(?m)^  ['\"]?/?{NAME}[@/]\d",
        ((r"lockfileVersion\W+5", "7"), (r"lockfileVersion\W+6", "8"), ("", "10")),
    ),
    Manager(
        "yarn",
        ("yarn.lock",),
        "yarn install --frozen-lockfile",
        "yarn install --no-lockfile",
        rf'(?m)^"?{NAME}@',
        ((r"__metadata:\s+version: [4-6]\b", "3"), ("__metadata:", "4"), ("", "1")),
    ),
    Manager("bun", ("bun.lock", "bun.lockb"), "bun install --frozen-lockfile", "bun install --no-save", rf'\["{NAME}@'),
    Manager(
        "npm",
        ("npm-shrinkwrap.json", "package-lock.json"),
        "npm ci",
        "npm install --no-package-lock",
        rf'node_modules/{NAME}"\s*:',
    ),
)
LOCKS = [lock for manager in MANAGERS for lock in manager.locks]


def read(files: ProjectFiles, found: Findings) -> None:
    for folder in files.projects(LOCKS):
        _read_project(files, found, folder)


def _read_project(files: ProjectFiles, found: Findings, folder: str) -> None:
    manifest_file = folder + PACKAGE_JSON
    manifest, locks = files.json(manifest_file), [lock for lock in LOCKS if files.exists(folder + lock)]
    if manifest is None:
        for lock in locks:
            found.skip(folder + lock, "", f"It cannot be installed without a {PACKAGE_JSON} next to it.")
        return
    named = _named_manager(found, manifest_file, manifest)
    by_files = (each for each in MANAGERS if {*each.locks} & {*locks})
    manager = named or next(by_files, MANAGERS[0 if files.has(folder + PNPM_WORKSPACE) else -1])
    lock = next((each for each in locks if each in manager.locks), "")
    for other in (each for each in locks if each != lock):
        found.skip(folder + other, "", f"The project is installed with {manager.name}, which does not use this file.")
    file, text = folder + (lock or PACKAGE_JSON), files.lock(folder + lock) if lock else ""
    _add_node(found, manifest_file, manifest, file)
    _add_node_of_ci(files, found, manifest)
    members = _members(files, found, folder, manifest)
    names = {*re.findall(manager.locked_name, text), *_dependencies(manifest)}
    if not (lock or names or members or named or found.runs(INSTALLS)):
        return
    scripts = table_at(manifest, "scripts")
    if not (lock or named or members) and found.installs and "no test" in str(scripts.get("test", "no test")):
        advice = "It has no lock and no tests. If the project's tests need it, add its install to box.on_create."
        found.skip(file, "", advice)
        return
    testing = "\n".join(str(each) for name, each in scripts.items() if "test" in name)
    if re.search(r"\bbun\b", testing):
        found.need(manifest_file, "bun")
    needs.add_programs(found, manifest_file, testing)
    if "no test" not in str(scripts.get("test", "no test")):
        named_builds = (name for name in scripts if re.fullmatch(r"build(:[\w-]+)*", name))
        builds = [name for name in named_builds if runs_before_tests(files, rf"\b{manager.name} (run )?{name}$")]
        builds += ["dev:prepare"] if "dev:prepare" in scripts else []  # with which a Nuxt module writes its types
        display = "xvfb-run -a " * (
            runs_before_tests(files, "xvfb-run", with_the_tests=True) and "xvfb-run" not in testing
        )
        steps = [f"{manager.name} run {name}" for name in builds]
        found.tested_by(folder, " && ".join([*steps, f"{display}{manager.name} run test"]))
    elif manager.name == "bun":
        found.tested_by(folder, "bun test")
    by_corepack = bool(named) and manager.name in ("pnpm", "yarn")
    version = next(version for pattern, version in manager.versions if re.search(pattern, text))
    if not by_corepack and manager.name != "npm":
        found.need(file, manager.name, version)
    command: str | None = manager.install if lock else manager.install_unlocked
    if manager.name != "yarn" and (lacking := _lacking_in(text, manifest)):
        found.skip(file, "", f"It lacks {one_line(lacking)}, so it is out of date. The box may get other versions.")
        command = manager.install_unlocked
    scripted = _built_by_pnpm(files, folder, manifest)
    if manager.name == "npm" and lock:
        locked = table_at(files.json(file, LOCK_LIMIT), "packages")
        members = _with_own_packages(locked)
        installed = (place for place, each in locked.items() if table_at(each).get("hasInstallScript"))
        scripted = [place.rpartition("node_modules/")[2] for place in installed if "node_modules/" in place]
    private, optional = [posixpath.join(folder, each, "node_modules") for each in ("", *members)], []
    if manager.name == "yarn" and version != "1":
        command, optional = "yarn install --immutable", [f"{folder}.yarn/cache", f"{folder}.yarn/unplugged"]
        found.set(file, ("box", "env", "YARN_INSTALL_STATE_PATH"), "/var/tmp/yarn-install-state.gz")
        if (files.yaml(f"{folder}.yarnrc.yml") or {}).get("nodeLinker", "pnp") == "pnp":
            private = []  # Yarn would fail to remove a node_modules
            if files.has(f"{folder}.pnp.cjs") and not files.is_tracked(f"{folder}.pnp.cjs"):
                found.skip(file, "", WITH_PLUG_AND_PLAY)
                command = None
    hooks = set() if re.search("husky (set|add)", str(scripts)) else names  # which would then fail
    switches = [switch for name, switch in WITHOUT_GIT_HOOKS.items() if name in hooks]
    command = command and " ".join([*switches, command])
    if by_corepack and not found.runs("corepack enable"):
        found.installs.append(Install(manifest_file, [], f"corepack enable {manager.name}"))
    found.installs.append(Install(file, private, None if found.runs(INSTALLS) else command, folder, optional))
    if not lock:
        for member in matching(files.project.workspace.machine, str(files.root), list(filter(is_pattern, private))):
            names |= _dependencies(files.json(posixpath.join(posixpath.dirname(member), PACKAGE_JSON)) or {})
    if files.has(f"{folder}binding.gyp") or not all(map(NEVER_COMPILED.fullmatch, scripted)):
        needs.add_packages(found, file, needs.COMPILER)
    needs.add(found, file, names)


def _built_by_pnpm(files: ProjectFiles, folder: str, manifest: dict[str, Any]) -> list[str]:
    settings = table_at(manifest, "pnpm") | (files.yaml(folder + PNPM_WORKSPACE) or {})
    listed = settings.get("onlyBuiltDependencies")
    allowed = [name for name, value in table_at(settings, "allowBuilds").items() if value == "true"]
    return [*allowed, *map(str, listed if isinstance(listed, list) else ())]


def _dependencies(manifest: dict[str, Any]) -> set[str]:
    return {*table_at(manifest, "dependencies"), *table_at(manifest, "devDependencies")}


def _lacking_in(lock: str, manifest: dict[str, Any]) -> str:
    """An install from such a lock would fail. Yarn's leaves out the project's own packages, so it cannot tell."""
    names = sorted(_dependencies(manifest))
    lacking = [name for name in names if name not in lock]
    return lacking[0] if 0 < len(lacking) < len(names) else ""  # with none of them, pibox has not read the lock


def _named_manager(found: Findings, file: str, manifest: dict[str, Any]) -> Manager | None:
    if "packageManager" in manifest:
        with found.trying(file, "packageManager"):
            name, _, version = expect(str, manifest["packageManager"]).partition("@")
            manager = next((each for each in MANAGERS if each.name == name), None)
            if not manager or not re.match(r"\d+\.\d+\.\d", version):
                raise Unusable('It must name npm, pnpm, yarn or bun with an exact version, as in "pnpm@10.4.1".')
            return manager
    return None


def _add_node(found: Findings, manifest_file: str, manifest: dict[str, Any], file: str) -> None:
    if found.base:
        found.need(file, "nodejs", BASE_NODE)
    for key in (key for key in ("engines", "volta") if "node" in table_at(manifest, key)):
        with found.trying(manifest_file, f"{key}.node"):
            if (major := _major_in(versions := expect(str, manifest[key]["node"]))) != BASE_NODE:
                found.need(manifest_file, "nodejs", major)
            choices = found.tools["nodejs"].choices if key == "engines" else []
            for stale in [each for each in choices if each.version.isdecimal() and _is_outside(each.version, versions)]:
                found.skip(stale.file, f"Node {stale.version}", f"{manifest_file} asks for {one_line(versions)}.")
                choices.remove(stale)
            if (own := found.in_base.get("nodejs")) and own.version != major and not _fits(own.version, versions):
                found.skip(own.file, f"its Node {own.version}", f"{manifest_file} asks for {one_line(versions)}.")
                del found.in_base["nodejs"]


def _add_node_of_ci(files: ProjectFiles, found: Findings, manifest: dict[str, Any]) -> None:
    """Tests may fail on a Node that is newer than any in the project's CI."""
    named = named_in_ci(files, "node")
    majors = [each for each in re.findall(r"(?<![\w.])\d\d\b", named) if each in MAJORS]
    if majors and not found.base and not re.search(r"lts|latest|current|\bnode\b['\"]? *[],]", named):
        newest, allowed = max(majors), str(table_at(manifest, "engines").get("node", "*"))[:RANGE_LIMIT]
        if OLDEST_NODE <= newest < BASE_NODE and _fits(newest, allowed) and "volta" not in manifest:
            found.need(WORKFLOWS.rstrip("/"), "nodejs", newest)


def _fits(major: str, versions: str) -> bool:
    return bool(nodesemver.satisfies(f"{major}.999.0", versions, loose=True))


def _is_outside(major: str, versions: str) -> bool:
    """A range such as 22.4.x allows a major version, but not its newest release."""
    return not (_fits(major, versions) or re.search(rf"(?<![\d.<])\b{major}\b", versions.replace("< ", "<")))


def _major_in(versions: str) -> str:
    if len(versions) <= RANGE_LIMIT:
        for major in MAJORS:
            if _fits(major, versions):
                return major
        for named in re.finditer(r"(\d{1,3})(\.\d{1,3})?(\.\d{1,3})?", versions, re.ASCII):
            if nodesemver.satisfies(f"{named[1]}{named[2] or '.0'}{named[3] or '.0'}", versions, loose=True):
                return named[1]
    raise Unusable("pibox found no release of Node in that range. Set nodejs in [tools].")


def _members(files: ProjectFiles, found: Findings, folder: str, manifest: dict[str, Any]) -> list[str]:
    """Returns the folders of the workspaces, as paths or as patterns for box.private."""
    file, given = folder + PACKAGE_JSON, table_at(manifest, "workspaces").get("packages", manifest.get("workspaces"))
    if (of_pnpm := files.yaml(folder + PNPM_WORKSPACE)) is not None:
        file, given = folder + PNPM_WORKSPACE, of_pnpm.get("packages")
    members = []
    for each in given if isinstance(given, list) else ():
        with found.trying(file, f"the workspace {each if isinstance(each, str) else ''}"):
            path = re.sub(r"\*\*/\*(/|$)", r"**\1", posixpath.normpath(expect(str, each)))
            path = re.sub(r"[^/]*[{(][^/]*", "*", path)  # a choice of names
            if path.startswith(("/", "..")):
                raise Unusable("It is outside the project, so the box does not have it.")
            if (
                not path.startswith("!")
                and path != "."
                and (is_pattern(path) or files.has(f"{folder}{path}/{PACKAGE_JSON}"))
            ):
                members.append(path)
    return list(dict.fromkeys(members))


def _with_own_packages(locked: dict[str, Any]) -> list[str]:
    """npm's lock says which workspaces get a node_modules."""
    parents = {place.partition("node_modules/")[0] for place in locked if "node_modules/" in place}
    return [each for each in sorted(parents) if each and not each.startswith("../")]
