#!/bin/sh
# Starts pi once on the packages at their final paths, and keeps what it compiled.
# Extensions run as nobody, in a home that is thrown away. A failure is left for the probe to name.
set -eu
echo '::pibox {"step": "Warming pi'"'"'s cache"}'
here=$(dirname "$0")
scratch=/tmp/pibox-warm
mkdir -p $scratch/agent $scratch/tmp /var/cache/pibox
cp "$here/settings.json" $scratch/agent/
chown -R 65534:65534 $scratch
cd $scratch
HOME=$scratch PI_CODING_AGENT_DIR=$scratch/agent TMPDIR=$scratch/tmp \
    setpriv --reuid=65534 --regid=65534 --clear-groups \
    /usr/bin/python3 -IS "$here/ask_pi.py" "$(cat "$here/probe.mjs")" "$1" >/dev/null || true
for cache in jiti node-compile-cache; do
    [ ! -d $scratch/tmp/$cache ] || cp -R $scratch/tmp/$cache /var/cache/pibox/
done
chmod -R a+rX /var/cache/pibox
cd /
rm -rf $scratch "$here"
