"""The other kinds of project. Each is a row: the files that show it, and what a box needs for it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pibox.features.projects.detection import needs
from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import (
    Findings,
    Install,
    Unusable,
    table_at,
)
from pibox.features.projects.detection.workflows import named_in_ci, newest_in_ci, tests_of_ci

DIRECTIVE = re.compile(r"(?m)^[ \t]*(go|toolchain)[ \t]+(?!default\b)([^\s/]+)[ \t]*(?://.*)?$")
JAVA_LEVEL = re.compile(
    r"""(?x) <(?:maven\.compiler\.)?(?:release|source|target)>(?:1\.)?(\d\d?)< | <java\.version>(?:1\.)?(\d\d?)<
    | (?:(?:source|target)Compatibility|javaVersion)\s*=?\s*['"]?(?:JavaVersion\.VERSION_)?(?:1[._])?(\d\d?)\b"""
)
JAVA_TOOLCHAIN = re.compile(r"(?:JavaLanguageVersion\.of|jvmToolchain)\(\s*['\"]?(\d\d?)\b")
COMPUTED_TOOLCHAIN = re.compile(r"(?:JavaLanguageVersion\.of|jvmToolchain)\(\s*[A-Za-z]")
LASTING_JAVAS = (17, 21, 25)  # Maven's and Gradle's own plugins need the first
FIRST_GRADLE_FOR = {17: (7, 3), 21: (8, 5), 25: (9, 1)}
RESOLVER = "unless the build has a toolchain resolver"
SCRIPT_LIMIT = 200
WORD = r"[\w./@-]+"


def _go(files: ProjectFiles, found: Findings, folder: str, _: str) -> set[str]:
    """Both `go` and `toolchain` name the oldest Go to use. An older one would download that release."""
    oldest: dict[Version, str] = {}
    for file in (f"{folder}go.mod", f"{folder}go.work"):
        for directive, given in DIRECTIVE.findall(files.text(file) or ""):
            with found.trying(file, f"{directive} {given}"):
                if not (match := re.fullmatch(r"(?:go)?(1(\.\d{1,4}){1,2})((rc|beta)\d+|-.+)?", given, re.ASCII)):
                    raise Unusable("It is not a version of Go.")
                oldest.setdefault(Version(match[1]), file)
    if oldest and found.tools["go"].required.contains(version := max(oldest)):
        found.need(oldest[version], "go", f">={version}", SpecifierSet(f">={version}"))
    modules = _code_of_all(files, folder, f"{folder}go.mod", ("/go.mod",) if files.has(f"{folder}go.work") else ())
    listed = re.findall(rf"(?m)^(?:require)?\s+({WORD}) v\S+( // indirect)?", modules)
    # Nothing in go.mod says whether a dependency needs cgo, and the race detector always needs it.
    if listed or re.search(r"\s--?race\b", files.code(f"{folder}Makefile") + files.workflow_text):
        needs.add_packages(found, f"{folder}go.mod", needs.COMPILER)
    return {name for name, is_indirect in listed if not (is_indirect and "testcontainers" in name)}


def _rust(files: ProjectFiles, found: Findings, folder: str, file: str) -> set[str]:
    files.toml(file)  # which refuses a broken one
    settings = f"{folder}.cargo/config.toml"
    targets = table_at(files.toml(settings), "target")
    for_linux = str([each for name, each in targets.items() if "linux-gnu" in name or "cfg(" in name])
    needs.add_packages(found, settings, re.findall(r"\b(clang|lld|mold)\b", for_linux))
    manifests = _code_of_all(files, folder, file, ("/Cargo.toml",))
    names = {*re.findall(r"(?m)^([\w-]+)(?:\.workspace)? *=", manifests)}
    if "trybuild" in names and not found.tools["rust"].choices:
        found.skip(file, "trybuild", "If its tests fail, set tools.rust to the version that CI uses.")
    if locked := re.findall(rf'(?m)^name = "({WORD})"', files.lock(f"{folder}Cargo.lock")):
        return names | {*locked}
    # Without a lock, nothing says what the dependencies bring along.
    return names | {*(["cc"] if "dependencies" in manifests else []), *(["native-tls"] if "reqwest" in names else [])}


def _maven(files: ProjectFiles, found: Findings, folder: str, file: str) -> set[str]:
    text = files.xml(file)
    found.need(file, "openjdk", str(_java_for(files, text)))
    return {*re.findall("testcontainers", _code_of_all(files, folder, file, ("/pom.xml",)))}


def _gradle(files: ProjectFiles, found: Findings, folder: str, file: str) -> set[str]:
    text = _code_of_all(files, folder, file, (".gradle", ".gradle.kts"))
    text += files.code(f"{folder}gradle/libs.versions.toml")
    toolchains = sorted({*map(int, JAVA_TOOLCHAIN.findall(text))})
    wrapper = re.search(r"gradle-(\d\d?)\.(\d\d?)", files.code(f"{folder}gradle/wrapper/gradle-wrapper.properties"))
    if not (wrapper and files.has(f"{folder}gradlew")):
        found.need(file, "gradle")
    gradle = (int(wrapper[1]), int(wrapper[2])) if wrapper else (99, 0)
    newest = max((each for each, first in FIRST_GRADLE_FOR.items() if gradle >= first), default=11)
    usable = [each for each in toolchains if each <= newest or newest == max(FIRST_GRADLE_FOR)]
    java = max(*usable, 17 if gradle >= (9, 0) else 8) if usable else min(_java_for(files, text), newest)
    found.need(file, "openjdk", str(java))
    for other in (each for each in toolchains if each != java):
        found.skip(
            file, f"the toolchain {other}", f"A box has only Java {java}. What needs this one fails, {RESOLVER}."
        )
    if COMPUTED_TOOLCHAIN.search(text) and not _javas_in_ci(files):
        found.skip(file, "its toolchain", f"pibox cannot work out its version. If it is not {java}, set tools.openjdk.")
    if "com.android" in text:
        found.skip(file, "the Android plugin", "conda-forge has no Android SDK. Install it with image.run.")
    return {*re.findall("testcontainers", text)}


def _code_of_all(files: ProjectFiles, folder: str, main: str, endings: tuple[str, ...]) -> str:
    """Returns the main build file, followed by those of the project's modules."""
    others = [path for path in files.tracked if path.startswith(folder) and path.endswith(endings)]
    return "\n".join(map(files.code, dict.fromkeys([main, *sorted(others, key=len)[:SCRIPT_LIMIT]])))


def _javas_in_ci(files: ProjectFiles) -> set[int]:
    named = map(int, re.findall(r"(?<![\d.])(?:1\.)?(\d\d?)\b", named_in_ci(files, "java|jdk")))
    return {each for each in named if each >= 8}


def _java_for(files: ProjectFiles, text: str) -> int:
    """An old project's plugins may fail on a Java that its CI has never used."""
    level = max((int("".join(groups)) for groups in JAVA_LEVEL.findall(text)), default=0)
    of_ci = _javas_in_ci(files)
    tested = max(of_ci, default=0)
    if level <= tested and (tested in (8, 11, 17) or COMPUTED_TOOLCHAIN.search(text) or len(of_ci) == 1):
        return max((each for each in (8, 11, *LASTING_JAVAS) if level <= each <= tested), default=tested or 21)
    return next((each for each in LASTING_JAVAS if each >= level), level) if level else 21


def _ruby(files: ProjectFiles, found: Findings, folder: str, file: str) -> set[str]:
    text, lock = files.code(file), files.lock(f"{folder}Gemfile.lock")
    if (tested := newest_in_ci(files, "ruby")) >= (3, 1):
        found.need(file, "ruby", f"<{tested[0]}.{tested[1] + 1}")
    elif locked := re.search(r"RUBY VERSION\s+ruby (3\.[1-9]|4\.\d)\.", lock):
        found.need(f"{folder}Gemfile.lock", "ruby", locked[1])
    if line := re.search(r"(?m)^\s*ruby[ (].*", text):
        named = f"{line[0]} {files.code(f'{folder}.ruby-version') if re.search('ruby.version', line[0]) else ''}"
        exact = re.search(r"(?<![\d.])\d\.\d\.\d\d?", named) if not re.search("[<>]", named) else None
        if exact:  # Bundler refuses any other patch release
            found.need(file, "ruby", f"=={exact[0]}", SpecifierSet(f"=={exact[0]}"))
        elif near := re.search(r"~>\s*(\d\.\d)\.\d", named):
            found.need(file, "ruby", near[1], SpecifierSet(f"=={near[1]}.*"))
    if "BUNDLE_PATH" in files.code(f"{folder}.bundle/config"):
        found.installs.append(Install(f"{folder}.bundle/config", [], optional=[f"{folder}vendor/bundle"]))
    text += "".join(files.code(folder + name) for name in files.having(folder, ["*.gemspec"]))
    named = rf"""(?m)^    ({WORD}) \(|(?:^\s*gem|_dependency)[ (]+['"]({WORD})"""
    return {f"gem:{locked or listed}" for locked, listed in re.findall(named, lock + text)}


class Stack(NamedTuple):
    markers: tuple[str, ...]  # patterns for the names of files
    tests: dict[str, str]  # the command, by a file that calls for it. The first that is there counts
    tools: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    private: tuple[str, ...] = ()  # what is built for one kind of machine. Java's classes are not
    install: str | None = None  # most fetch what they need when they first build, into the home directory
    # Adds what depends on the files' content, and returns the names of the dependencies.
    look_into: Callable[[ProjectFiles, Findings, str, str], set[str]] = lambda *_: set()


RUBY_TESTS = {"spec": "bundle exec rspec", "bin/rails": "bin/rails test", "Rakefile": "bundle exec rake test"}
FOR_GEMS = (*needs.COMPILER, "pkg-config")
GO_TESTS = {"go.work": "go test $(go list -m -f {{.Dir}}/...)", "go.mod": "go test ./..."}
GRADLE_TESTS = {"gradlew": "./gradlew test", "": "gradle test"}
STACKS = (
    Stack(("go.mod", "go.work"), GO_TESTS, ("go",), look_into=_go),
    Stack(("Cargo.toml",), {"": "cargo test"}, ("rust",), private=("target",), look_into=_rust),
    Stack(("pom.xml",), {"": "mvn test"}, ("maven",), look_into=_maven),
    Stack(("build.gradle*", "settings.gradle*"), GRADLE_TESTS, private=(".gradle",), look_into=_gradle),
    Stack(("Gemfile",), RUBY_TESTS, ("ruby",), FOR_GEMS, install="bundle install", look_into=_ruby),
)
# What to add by hand, for a kind of project that pibox does not set up.
ADVICE = {
    ("mix.exs",): 'Add elixir to [tools], "mix deps.get" to box.on_create, and "_build" to box.private.',
    ("composer.json",): 'Add "composer" and the PHP extensions to image.apt, and "composer install" to box.on_create.',
    ("*.sln", "*.slnx", "*.csproj", "*.fsproj"): "Add dotnet to [tools].",
    ("CMakeLists.txt",): 'Add cmake to [tools], and "build-essential" and the libraries to image.apt.',
    ("meson.build",): 'Add meson to [tools], and "build-essential" and the libraries to image.apt.',
    ("configure.ac",): 'Add "build-essential", "automake", "libtool" and the libraries to image.apt.',
    ("deno.json", "deno.jsonc"): "Add deno to [tools].",
    ("build.zig",): "Add zig to [tools].",
    ("build.sbt",): "Add openjdk and sbt to [tools].",
    ("MODULE.bazel", "WORKSPACE"): 'Add bazel to [tools], and "build-essential" to image.apt.',
    ("Taskfile.y*ml",): "To run its tasks, add go-task to [tools].",
    ("justfile", "Justfile"): "To run its recipes, add just to [tools].",
    ("pdm.lock",): 'For its exact versions, add pdm to [tools], and install with "pdm sync" in box.on_create.',
    ("Pipfile",): 'Add "pip install pipenv && pipenv install --dev" to box.on_create.',
    ("pixi.toml",): 'Add pixi to [tools], "pixi install" to box.on_create, and ".pixi" to box.private.',
    ("environment.y*ml",): "Add its programs to [tools], and install its Python packages in box.on_create.",
    ("flake.nix", "shell.nix", "devbox.json"): "If the tests need its programs, add them to [tools] or image.apt.",
    ("Package.swift", "pubspec.yaml", "*.cabal", "stack.yaml", "dune-project", "project.clj", "deps.edn"): (
        "Set image.base to a Debian or Ubuntu image that has this language."
    ),
}


def read(files: ProjectFiles, found: Findings) -> None:
    for stack in STACKS:
        for folder in files.projects(stack.markers, is_one_build=True):
            for name in files.having(folder, stack.markers)[:1]:
                _add(files, found, stack, folder, folder + name)
    for markers, advice in ADVICE.items():
        for name in files.having("", markers)[:1]:
            found.skip(name, "", f"pibox does not install from this file. {advice}")


def _add(files: ProjectFiles, found: Findings, stack: Stack, folder: str, file: str) -> None:
    if not files.has(file):
        files.text(file)  # which says why not
        return
    for tool in (tool for tool in stack.tools if not found.tools[tool].fallback):
        found.need(file, tool)
    needs.add_packages(found, file, stack.apt)
    command = None if stack.install and found.runs(stack.install) else stack.install
    found.installs.append(Install(file, [folder + each for each in stack.private], command, folder))
    needs.add(found, file, stack.look_into(files, found, folder, file))
    for sign in [sign for sign in stack.tests if files.exists(folder + sign)][:1]:
        of_ci = tests_of_ci(files) if stack.install and not folder else ""  # a Rakefile may prepare a database
        if "Cargo.toml" in stack.markers and re.search(r"--test-threads[ =]1\b", tests_of_ci(files)):
            found.tested_by(folder, "cargo test -- --test-threads=1")
            continue
        found.tested_by(folder, of_ci if re.fullmatch(r"bundle exec rake[\w :]*", of_ci) else stack.tests[sign])
