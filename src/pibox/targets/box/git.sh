# git.sh look|prepare WORKSPACE: prints " KIND\nVALUE" records, each ended by a NUL.
# They say what to mount. prepare first makes missing hook folders.
# The agent writes the workspace, so no link in it is followed to a mount, and git never looks for a repository.
mode=$1 workspace=$2
say() { printf ' %s\n%s\0' "$1" "$2"; }
real() { (cd -P "$1" && pwd -P); }
is_plain() { [ -d "$1" ] && cd -P "$1" && [ "$PWD" = "$1" ]; }
is_inside() { case $1 in "$workspace"/*) true ;; *) false ;; esac; }
from() { case $2 in /*) real "$2" ;; *) real "$1/$2" ;; esac; }
first_line() { [ -f "$1" ] && [ ! -L "$1" ] && head -c 8192 "$1" | sed -n '1s/^gitdir: //; 1s/[[:space:]]*$//p'; }
folder_named_by() { named=$(first_line "$1/.git") && [ -n "$named" ] && from "$1" "$named"; }
tree_of() {
    [ -f "$1/config" ] && named=$(head -c 1048576 "$1/config" | sed -n 's/^[[:space:]]*worktree = //p') &&
        [ -n "$named" ] && from "$1" "$named"
}

has_lfs_hook() {
    [ -f "$1/hooks/pre-push" ] && [ -x "$1/hooks/pre-push" ] &&
        head -c 65536 "$1/hooks/pre-push" | grep -q '^[^#]*git[ -]lfs pre-push'
}

# Nothing reads this record. It makes `up` look at git in the box again when one of these files changes.
mark_changes() {
    [ "$mode" = look ] && [ -n "$common" ] || return 0
    say marks "$(ls -dln "$common"/hooks/* "$common/objects/info/alternates" "$workspace/.gitattributes")"
}

# Each folder on the way to the hooks is a mount too, or it could be renamed and made anew.
guard() {
    say rw "$1"
    [ "$mode" != prepare ] || [ -e "$1/hooks" ] || [ -L "$1/hooks" ] || mkdir "$1/hooks"
    if is_plain "$1/hooks"; then say ro "$1/hooks"; else say open "$1/hooks"; fi
    has_lfs_hook "$1" || say no-lfs "$1"
    submodules "$1/modules"
}

guard_above() {
    is_inside "${1%/*}" || return 0
    guard_above "${1%/*}"
    say rw "${1%/*}"
}

submodules() {
    is_plain "$1" || return 0
    say rw "$1"
    for each in "$1"/*; do
        if [ ! -f "$each/HEAD" ]; then
            submodules "$each"
        elif is_plain "$each"; then
            if tree=$(tree_of "$each") && is_inside "$tree"; then say safe "$tree"; fi
            guard "$each"
        fi
    done
}

# To git in the box, the other worktrees are gone, and `prune` would delete what it knows of them.
main_worktree() {
    common=$1
    say common "$1"
    guard_above "$1"
    guard "$1"
    for each in "$1"/worktrees/*; do
        is_plain "$each" || continue
        back=$(first_line "$each/gitdir")
        case $back in "$workspace"/* | "") continue ;; /*) ;; *) ! is_inside "$(from "$each" "${back%/.git}")" || continue ;; esac
        [ -e "$each/locked" ] || [ ! -e "$(cd "$each" && realpath "$(first_line gitdir)")" ] || {
            [ -n "${has_foreign:-}" ] || say rw "$1/worktrees" # or it could be renamed, and a link put in its place
            has_foreign=1
            say ro "$each"
            say foreign "$each"
        }
    done
}

linked_worktree() {
    common=${1%/worktrees/*}
    say common "$common"
    say foreign "$common/worktrees"
    guard_above "$common"
    guard "$common"
    say ro "$common/worktrees"
    say rw "$1"
    for file in "$1/commondir" "$1/gitdir"; do [ ! -f "$file" ] || [ -L "$file" ] || say ro "$file"; done
    submodules "$1/modules"
}

# Linked worktrees lie side by side in a folder named worktrees, as pibox's own do, and an agent may write each one.
is_in_sibling_worktree() {
    parent=${workspace%/*}
    case $parent in */worktrees) ;; *) return 1 ;; esac
    case $1/ in "$workspace"/*) return 1 ;; "$parent"/*) below=${1#"$parent"/} ;; *) return 1 ;; esac
    case $parent in */pibox/worktrees) return 0 ;; esac # pibox puts no repository there
    sibling=$parent/${below%%/*}
    [ -f "$sibling/.git" ] && case $(folder_named_by "$sibling") in "$sibling"/*) false ;; esac
}

# A folder with a .git in it is a working tree, where an agent can make the other files.
has_head() { is_plain "$1" && [ -f "$1/HEAD" ] && [ ! -e "$1/.git" ]; }
is_git_folder() { has_head "$1" && [ -d "$1/objects" ] && ! is_in_sibling_worktree "$1"; }

is_linked_worktree() {
    [ "${1%/*}" = "${1%/worktrees/*}/worktrees" ] && has_head "$1" && is_git_folder "${1%/worktrees/*}" &&
        back=$(first_line "$1/gitdir") && [ "$(from "$1" "${back%/.git}")" = "$workspace" ]
}

main() {
    dot_git=$workspace/.git common=
    if is_plain "$dot_git"; then
        say own "$dot_git"
        main_worktree "$dot_git"
    elif own=$(folder_named_by "$workspace"); then
        say ro "$dot_git"
        # A folder outside the workspace is its own only if it names the workspace in turn.
        if is_linked_worktree "$own"; then
            say own "$own"
            linked_worktree "$own"
        elif is_git_folder "$own" && { is_inside "$own" || [ "$(tree_of "$own")" = "$workspace" ]; }; then
            say own "$own"
            main_worktree "$own"
        else
            say stranger "$own"
        fi
    elif [ -e "$dot_git" ] || [ -L "$dot_git" ]; then
        say stranger "$dot_git"
    fi
    mark_changes
    say end ""
}

main </dev/null 2>/dev/null
