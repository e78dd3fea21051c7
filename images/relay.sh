#!/bin/sh
# relay FROM TO...: carries each connection to FROM on to TO. Both are socat's addresses.
# relay --taken: waits for that to have started, and prints each port on which it cannot listen yet.
state=/dev/shm
if [ "$1" = --taken ]; then
    timeout 20 sh -c "until [ -e $state/started ]; do sleep 0.01; done" && ls $state | sed -n 's/^taken-//p'
    exit
fi

place() { set -- "${1#*:}" && echo "${1%%,*}"; }
listens() {
    case $1 in
        /*) [ -S "$1" ] ;;
        *) grep -qs ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6 ;;
    esac
}
serve() {
    while :; do
        if ! listens "$1"; then
            rm -f "$state/taken-$1"
            socat -t 60 "$2" "$3" # without -t, a reply that comes after the client's half-close is lost
        fi
        case $1 in /*) rm -f "$1" ;; *) : >"$state/taken-$1" ;; esac
        sleep 1
    done
}

while [ $# -gt 0 ]; do
    at=$(place "$1")
    case $at in /*) rm -f "$at" ;; *) ! listens "$at" || : >"$state/taken-$at" ;; esac
    serve "$at" "$1" "$2" &
    until listens "$at" || [ -e "$state/taken-$at" ]; do sleep 0.01; done
    shift 2
done
: >$state/started
# A sealed box holds this lock for as long as it runs.
if [ -n "${WITH_BOX:-}" ]; then flock --shared /run/pibox/relay true; else wait; fi
