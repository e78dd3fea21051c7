"""Recognizes files that the user's own tools run, outside any box."""

from __future__ import annotations

import json
import re

PACKAGE = "package.json"
KINDS = {
    "git runs it": r"\.git/(.*/)?hooks/[^/]+(?<!\.sample)|\.husky/.+|\.githooks/.+|\.pre-commit-config\.yaml"
    r"|\.?lefthook\.ya?ml",
    "it can make git run a program": r"\.git/(.*/)?config(\.worktree)?|\.git",
    "CI runs it": r"\.github/(workflows|actions)/.+|\.gitlab-ci\.yml|\.circleci/.+|\.buildkite/.+|Jenkinsfile"
    r"|azure-pipelines\.yml|bitbucket-pipelines\.yml|\.travis\.yml",
    "your shell may run it": r"\.envrc|\.?mise\.toml",
    "your editor may run it": r"\.vscode/(tasks|settings|launch)\.json|\.devcontainer/.+|\.devcontainer\.json",
    "a build or an install runs it": r"(GNU)?[Mm]akefile|\.?[Jj]ustfile|Taskfile\.ya?ml|setup\.py|tasks\.py|noxfile\.py"
    r"|build\.rs|gradlew|\.npmrc|\.yarnrc(\.yml)?|\.pnpmfile\.cjs|\.cargo/config(\.toml)?",
    "pytest runs it": r"conftest\.py",
    "pibox builds from it": r"pibox(\.local)?\.toml",
    "a pi outside the box loads it": r"\.pi/(extensions/.+|settings\.json)",
}


def why_it_runs(path: str) -> str | None:
    return next((why for why, pattern in KINDS.items() if re.search(rf"(?s)(^|/)({pattern})\Z", path)), None)


def why_scripts_run(old: bytes, new: bytes) -> str | None:
    """Takes two versions of a package.json."""
    return "its scripts changed, and npm runs them" if _scripts(old) != _scripts(new) else None


def _scripts(content: bytes) -> object:
    try:
        return json.loads(content or b"{}").get("scripts") or None
    except (ValueError, AttributeError, RecursionError):
        return content
