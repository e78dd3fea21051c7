"""Turns another program's name and version of a tool into conda-forge's."""

import re

from pibox.commands.authoring.detection.findings import Unusable

SAME_NAME = """
    actionlint awscli bazel bun cmake deno direnv erlang fzf gh git-lfs go golangci-lint hadolint hatch hugo jq just
    kustomize lua maven meson ninja nodejs opentofu pandoc pdm perl php pipx pixi pnpm poetry postgresql pre-commit
    python ripgrep ruby ruff rust shellcheck sqlite terraform uv zig
"""
CONDA_NAMES = {name: name for name in SAME_NAME.split()} | {
    "aws-cli": "awscli",
    "github-cli": "gh",
    "golang": "go",
    "helm": "kubernetes-helm",
    "java": "openjdk",
    "kubectl": "kubernetes-client",
    "node": "nodejs",
    "postgres": "postgresql",
    "redis": "redis-server",
    "shfmt": "go-shfmt",
    "task": "go-task",
    "yarn": "yarn",
    "yq": "go-yq",
}
# conda-forge lacks many releases of these, and each of their major versions is compatible with itself.
BY_MAJOR = ("nodejs", "openjdk", "postgresql", "pnpm", "yarn", "erlang", "awscli", "gh")
RANGE_LIMIT = 200  # characters
NEWEST = ("latest", "stable", "current", "node", "*")
BASE_NODE = "24"  # in the default base, and a release with long-term support
NODE_LTS = {"erbium": "12", "fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22"}
NODE_LTS |= {"krypton": "24", "*": BASE_NODE, "": BASE_NODE}
VERSION = r"(?:prefix:|v|go|(?:c?python|temurin|openjdk|adoptopenjdk|corretto|zulu)[-@]?)?(\d{1,4})(\.\d{1,4})?"


def conda_name(name: str) -> str:
    if name not in CONDA_NAMES:
        raise Unusable("pibox does not know its name on conda-forge. If it is there, add it to [tools].")
    return CONDA_NAMES[name]


def conda_version(tool: str, given: object) -> str:
    """Leaves out the patch release, which conda-forge may lack. pibox.lock then pins the newest one."""
    if not isinstance(given, str | int) or isinstance(given, bool):
        raise Unusable('Its version must be in quotes, as in "3.10".')
    text = str(given).strip().lower()
    if text in NEWEST or (text == "lts" and tool != "nodejs"):
        return "*"
    if tool == "nodejs" and (lts := re.fullmatch(r"lts[/-]?(.*)", text)) and lts[1] in NODE_LTS:
        return NODE_LTS[lts[1]]
    if not (match := re.fullmatch(rf"{VERSION}(\.(\d+|x|\*))*(\+[\w.]+)?", text, re.ASCII)):
        raise Unusable(f"It is not a plain release, which is all that conda-forge has. Set {tool} in [tools].")
    return match[1] if tool in BY_MAJOR else match[1] + (match[2] or "")
