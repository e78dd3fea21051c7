#!/bin/bash
# gateway         waits for its config, and runs squid and nginx until either of them, or the box, ends
# gateway load    takes config files and keys as a tar on stdin, and returns once they apply. They are in memory only
set -u
state=/dev/shm config=/dev/shm/gateway sockets=/run/pibox/relay
nginx=(/usr/sbin/nginx -e stderr -c "$config/nginx.conf")
until_true() { for _ in {1..3000}; do "$@" 2>/dev/null && return; sleep 0.01; done; return 1; }
worker() { pgrep -f '^nginx: worker process *$'; } # one that is finishing its requests has a longer title
is_replaced() { [ -n "$(worker)" ] && ! worker | grep -qx "$1"; }
read_by_nginx() { cat $config/key-* $config/prices.json 2>/dev/null | sha256sum; }
read_by_squid() { cat $config/allowed.conf $config/peer.conf 2>/dev/null | sha256sum; }

# squid answers 410 for one name, which is new in each config. That shows which config it has.
name_the_config() {
    marker=$RANDOM-$RANDOM.pibox-verify.invalid
    echo "acl marker dstdomain -n $marker" >$config/marker.conf
}
squid_has_it() {
    [ "$(curl -q -s -m 5 -o /dev/null -w '%{http_code}' --noproxy '' -x "$(<$config/proxy)" "http://$marker")" = 410 ]
}
tell_the_box() { install -m 644 $config/allowed $sockets/allowed && install -m 644 /dev/null $sockets/denied; }

if [ "${1:-}" = load ]; then
    umask 077
    mkdir -p $config
    exec 9>$state/loading && flock 9
    nginx_had=$(read_by_nginx) squid_had=$(read_by_squid)
    tar -xmf - -C $config || exit
    [ ! -e $config/cap.json ] || mv -f $config/cap.json /run/pibox/spending/ || rm -f /run/pibox/spending/cap.json
    if [ -e $state/started ] && [ "$nginx_had" != "$(read_by_nginx)" ]; then
        old=$(worker)
        "${nginx[@]}" -s reload 2>/dev/null && until_true is_replaced "$old" || exit
    fi
    if [ -e $state/started ] && [ -e $config/squid.conf ] && [ "$squid_had" != "$(read_by_squid)" ]; then
        name_the_config && pkill -HUP -x squid && until_true squid_has_it && tell_the_box || exit
    fi
    : >$state/loaded
    until_true test -e $state/started
    exit
fi

log_requests() {
    while read -r mark time verdict host port; do
        echo "$mark $time $verdict $host $port"
        if [[ $verdict = *DENIED* && $host != *.pibox-verify.invalid ]]; then
            printf '%s\n' $(grep -vxF -- "$host:$port" $sockets/denied | tail -n 49) "$host:$port" >$sockets/denied
        fi
    done
}

until_true test -e $state/loaded || exit
rm -f $sockets/{proxy,providers,allowed,denied}
mkfifo $state/log
(set -f && log_requests) 0<>$state/log &
if [ -e $config/squid.conf ]; then
    name_the_config && tell_the_box
    /usr/sbin/squid -N -f $config/squid.conf &
fi
"${nginx[@]}" &
while read -r from to; do socat -t 3600 "$from" "$to" & done <$config/routes
flock --shared $sockets true & # the box holds this for as long as it runs
find /run/pibox/spending -type f -mtime +60 -delete
if [ -e $config/squid.conf ]; then
    until_true socat -u /dev/null "TCP:$(<$config/proxy)" && until_true test -S $sockets/proxy || exit
fi
until_true test -S $sockets/providers || exit
: >$state/started
wait -n
