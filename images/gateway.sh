#!/bin/bash
# gateway         waits for its config, and runs squid and nginx until either of them, or the box, ends
# gateway load    takes that config, and any keys, as a tar on stdin. They are in memory only
set -u
state=/dev/shm config=/dev/shm/gateway sockets=/run/pibox/relay
nginx=(/usr/sbin/nginx -e stderr -c "$config/nginx.conf")
until_true() { for _ in {1..3000}; do "$@" 2>/dev/null && return; sleep 0.01; done; return 1; }
worker() { pgrep -f '^nginx: worker process *$'; } # one that is finishing its requests has a longer title
is_replaced() { [ -n "$(worker)" ] && ! worker | grep -qx "$1"; }

if [ "${1:-}" = load ]; then
    umask 077
    mkdir -p $config
    before=$(cat $config/key-* 2>/dev/null)
    tar -xmf - -C $config || exit
    # A key that this shell lacks stays as an earlier one gave it.
    for wanted in $(<$config/keys); do [ -e "$config/key-$wanted" ] || echo 'set $key "";' >"$config/key-$wanted"; done
    if [ -e $state/started ] && [ "$before" != "$(cat $config/key-* 2>/dev/null)" ]; then
        old=$(worker)
        "${nginx[@]}" -s reload 2>/dev/null && until_true is_replaced "$old" || exit
    fi
    : >$state/loaded
    until_true test -e $state/started || exit
    for wanted in $(<$config/keys); do ! grep -q '""' "$config/key-$wanted" || echo "$wanted"; done
    exit
fi

until_true test -e $state/loaded || exit
rm -f $sockets/proxy $sockets/providers
mkfifo $state/log
cat 0<>$state/log &
/usr/sbin/squid -N -f $config/squid.conf &
"${nginx[@]}" &
while read -r from to; do socat -t 3600 "$from" "$to" & done <$config/routes
flock --shared $sockets true & # the box holds this for as long as it runs
until_true socat -u /dev/null "TCP:$(<$config/proxy)" && until_true test -S $sockets/providers -a -S $sockets/proxy || exit
: >$state/started
wait -n
