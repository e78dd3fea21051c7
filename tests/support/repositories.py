"""Real git repositories."""

from tests.support.project import run


def git_in(folder, *words, **options):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    return run("git", *settings, "-C", folder, *words, **options)


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git_in(folder, "init", "--initial-branch=main")
    git_in(folder, "commit", "--allow-empty", "--message=First")
    return folder


def move_git_folder(root, place):
    (root / place).parent.mkdir(exist_ok=True)
    (root / ".git").rename(root / place)
    (root / ".git").write_text(f"gitdir: ./{place}\n")
