#!/bin/sh
# The hand-made devbox's entrypoint: a jq guard and `pi install` for each package in /opt, then the command.
set -e
export HOME=/home/developer
for name in $(jq -r '.dependencies | keys[]' /opt/packages/package.json); do
    jq -e --arg name "${name##*/}" \
        '(.packages // []) | any(type == "string" and (. == "npm:" + $name or endswith("/" + $name)))' \
        "$HOME/.pi/agent/settings.json" >/dev/null 2>&1 || pi install "/opt/packages/node_modules/$name"
done
exec "$@"
