# facts.sh WORKSPACE ASKED PROXY...: prints NAME=VALUE, each ended by a NUL. It changes nothing.
# ASKED says whether to run python and docker.
say() { printf '%s=%s\0' "$1" "$2"; }
has() { command -v "$1" >/dev/null 2>&1; }
placed() {
    case $1 in
        /*) echo "$1" ;;
        "~") echo "$HOME" ;;
        "~/"*) echo "$HOME/${1#??}" ;;
        *) echo "$PWD/$1" ;;
    esac
}
xdg() { case $1 in /*) echo "$1" ;; *) echo "$HOME/$2" ;; esac; }

main() {
    workspace=$(placed "$1")
    kernel=$(uname -s)
    say kernel "$kernel"
    say architecture "$(uname -m)"
    if has sw_vers; then
        say system "macOS $(sw_vers -productVersion)"
        say base_library "macos $(sw_vers -productVersion)"
    else
        say system "$([ ! -r /etc/os-release ] || . /etc/os-release; echo "${PRETTY_NAME:-$kernel}")"
        # A NAS may have glibc and no getconf.
        say base_library "$(getconf GNU_LIBC_VERSION || for libc in /lib*/libc.so.6 /lib/*/libc.so.6; do
            "$libc" | sed -n '1s/.*version \([0-9]*\.[0-9]*\).*/glibc \1/p'
        done | head -n 1)"
    fi
    say user "$(id -un)"
    say uid "$(id -u)"
    say gid "$(id -g)"
    say home "$HOME"
    say data "$(xdg "${XDG_DATA_HOME:-}" .local/share)"
    say cache "$(xdg "${XDG_CACHE_HOME:-}" .cache)"
    say agent "$(placed "${PI_CODING_AGENT_DIR:-$HOME/.pi/agent}")"
    for name in PATH USER LOGNAME SHELL LANG TMPDIR; do eval "say '\$$name' \"\${$name:-}\""; done

    for name in python3 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9; do
        case $2 in *python*) ;; *) break ;; esac
        has $name && version=$($name -V) || continue
        say python_version "${version#Python }"
        case ${version#Python } in 3.9.* | 3.[1-9][0-9].*) say python "$(command -v $name)" && break ;; esac
    done
    for name in apt-get dnf zypper apk pacman brew; do has $name && say installer $name && break; done

    disk=$(xdg "${XDG_DATA_HOME:-}" .local/share)/pibox
    if [ "${2%engine}" = "$2" ]; then
        :
    elif ! has docker; then
        say engine missing
    elif found=$(docker info --format '{{.ServerVersion}} {{.DockerRootDir}}') && [ -n "${found%% *}" ]; then
        say engine "${found%% *}"
        disk=${found#* }
    else
        socket=${DOCKER_HOST:-unix:///var/run/docker.sock}
        [ -S "${socket#unix://}" ] && [ ! -w "${socket#unix://}" ] && say engine denied || say engine stopped
    fi
    until [ -e "$disk" ]; do disk=$(dirname "$disk"); done
    say free "$(df -Pk "$disk" | sed -n '2s/.* \([0-9][0-9]*\)  *[0-9][0-9]*%.*/\1/p')"

    if cd "$workspace"; then
        workspace=$(pwd -P)
        say folder_id "$(ls -di . | tr -cd 0-9)"
    fi
    say workspace "$workspace"
    shift 2
    for name; do eval "[ -z \"\${$name:-}\" ] || say $name set"; done
    say end ""
}
main "$@" </dev/null 2>/dev/null
