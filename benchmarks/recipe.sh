#!/bin/sh
# The hand-made devbox's entrypoint: a jq guard and `pi install` for each package in /opt, then the command.
set -e
export HOME=/home/developer
for folder in /opt/pi-*; do
    jq -e --arg name "${folder##*/}" \
        '(.packages // []) | any(type == "string" and (. == "npm:" + $name or endswith("/" + $name)))' \
        "$HOME/.pi/agent/settings.json" >/dev/null 2>&1 || pi install "$folder"
done
exec "$@"
