# git.sh look|prepare|watch WORKSPACE: prints " KIND\nVALUE" records, each ended by a NUL.
# look and prepare say what to mount, and prepare first makes missing hook folders. watch lists what git could run.
# The agent writes the workspace, so no link in it is followed to a mount, and git never looks for a repository.
mode=$1 workspace=$2
say() { printf ' %s\n%s\0' "$1" "$2"; }
real() { (cd "$1" && pwd -P); }
is_plain() { [ -d "$1" ] && cd -P "$1" && [ "$PWD" = "$1" ]; }
from() { case $2 in /*) real "$2" ;; *) real "$1/$2" ;; esac; }
first_line() { [ -f "$1" ] && [ ! -L "$1" ] && sed -n '1s/^gitdir: //; 1s/[[:space:]]*$//p' "$1"; }
tree_of() { [ -f "$1/config" ] && named=$(sed -n 's/^[[:space:]]*worktree = //p' "$1/config") && [ -n "$named" ] && from "$1" "$named"; }
mount() { [ "$mode" = watch ] || say "$1" "$2"; }

watch() {
    [ "$mode" = watch ] && command -v git >/dev/null || return 0 # with no git there, nothing runs it
    cd /
    for file in "$1/config" "$1/config.worktree"; do
        [ -f "$file" ] || continue
        say config "$file"
        git config --file "$file" --includes --list -z || say broken "$file"
    done
    for file in "$1"/hooks/* "$1/commondir"; do
        case $file in *.sample) continue ;; */worktrees/*/commondir) [ "$(first_line "$file")" != ../.. ] || continue ;; esac
        [ ! -f "$file" ] || say file "$(git hash-object --no-filters -- "$file") $file"
    done
}

# Each folder on the way to the hooks is a mount too, or it could be renamed and made anew.
guard() {
    mount rw "$1"
    [ "$mode" != prepare ] || [ -e "$1/hooks" ] || [ -L "$1/hooks" ] || mkdir "$1/hooks"
    if is_plain "$1/hooks"; then mount ro "$1/hooks"; else say open "$1/hooks"; fi
    watch "$1"
    submodules "$1/modules"
}

submodules() {
    is_plain "$1" || return 0
    mount rw "$1"
    for each in "$1"/*; do
        if [ ! -f "$each/HEAD" ]; then
            submodules "$each"
        elif is_plain "$each"; then
            case $(tree_of "$each") in "$workspace"/*) say safe "$(tree_of "$each")" ;; esac
            guard "$each"
        fi
    done
}

# To git in the box, the other worktrees are gone, and `prune` would delete what it knows of them.
main_worktree() {
    say common "$1"
    guard "$1"
    for each in "$1"/worktrees/*; do
        is_plain "$each" || continue
        watch "$each"
        case $(first_line "$each/gitdir") in "$workspace"/* | "") continue ;; esac
        [ -e "$each/locked" ] || [ ! -e "$(cd "$each" && realpath "$(first_line gitdir)")" ] || { mount ro "$each"; say foreign "$each"; }
    done
}

linked_worktree() {
    common=${1%/worktrees/*}
    say common "$common"
    say foreign "$common/worktrees"
    guard "$common"
    mount ro "$common/worktrees"
    mount rw "$1"
    for file in "$1/commondir" "$1/gitdir"; do [ ! -f "$file" ] || [ -L "$file" ] || mount ro "$file"; done
    watch "$1"
    submodules "$1/modules"
}

main() {
    dot_git=$workspace/.git
    if is_plain "$dot_git"; then
        say own "$dot_git"
        main_worktree "$dot_git"
    elif named=$(first_line "$dot_git") && [ -n "$named" ] && own=$(from "$workspace" "$named"); then
        mount ro "$dot_git"
        # Only a folder that names this workspace in turn is its own.
        back=$(first_line "$own/gitdir")
        if [ "${own%/*}" = "${own%/worktrees/*}/worktrees" ] && [ "$(from "$own" "${back%/.git}")" = "$workspace" ]; then
            say own "$own"
            linked_worktree "$own"
        elif [ "$(tree_of "$own")" = "$workspace" ]; then
            say own "$own"
            main_worktree "$own"
        else
            say stranger "$own"
        fi
    elif [ -e "$dot_git" ] || [ -L "$dot_git" ]; then
        say stranger "$dot_git"
    fi
    say end ""
}
main </dev/null 2>/dev/null
