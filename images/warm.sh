#!/bin/sh
# Starts pi once on the packages at their final paths, and keeps what it compiled.
# Extensions run as nobody, in a home that is thrown away. A failure is left for the probe to name.
set -eu
echo '::pibox {"step": "Warming pi'"'"'s cache"}'
here=$(dirname "$0")
scratch=/tmp/pibox-warm
mkdir -p $scratch/agent $scratch/tmp /var/cache/pibox
chown -R 65534:65534 $scratch
cd $scratch
as_nobody() {
    HOME=$scratch PI_CODING_AGENT_DIR=$scratch/agent TMPDIR=$scratch/tmp \
        setpriv --reuid=65534 --regid=65534 --clear-groups /usr/bin/python3 -IS "$@" >/dev/null || true
}
as_nobody -c 'import sys; sys.path.append("/opt/pibox/lib")
from pibox_entry import converge, manifest, places
converge.converge(manifest.read_manifest(sys.argv[1]), places.Places.of_this_user())' "$here/manifest.json"
as_nobody "$here/ask_pi.py" "$(cat "$here/probe.mjs")" "$1"
for cache in jiti node-compile-cache; do
    [ ! -d $scratch/tmp/$cache ] || cp -R $scratch/tmp/$cache /var/cache/pibox/
done
chmod -R a+rX /var/cache/pibox
find /var/cache/pibox -mindepth 2 -maxdepth 2 -type d -exec chmod a+w {} + # Node's, which a box uses in place
cd /
rm -rf $scratch "$here"
