# detached.sh SERVER CONFIG COMMAND ATTACH: keeps a pi in a tmux of its own, which shows nothing of itself.
# With a COMMAND it starts that. With ATTACH it then returns to it, and passes on its status once it has ended.
server=$1 config=$2 command=$3 attach=$4
unset TMUX
own() { command tmux -L "$server" -u "$@"; }
refuse() { echo "pibox: $1" >&2; exit 125; }
state() { own display-message -p '#{?pane_dead,#{?pane_dead_signal,#{e|+:128,#{pane_dead_signal}},#{pane_dead_status}},running}' 2>/dev/null; }
command -v tmux >/dev/null || refuse "--detach and --attach need tmux 3.2 or later there."

if [ -n "$command" ]; then
    [ "$(state)" != running ] || refuse "A detached pi is running already. Return to it with --attach, or use another --box."
    while own kill-server 2>/dev/null; do sleep 0.1; done
    file=$(mktemp)
    cat >"$file" <<END
$config
set -g status off
set -g prefix None
set -g history-limit 50000
set -g mouse on
set -g remain-on-exit on
set -gq remain-on-exit-format ""
set-hook -g pane-died "detach-client -s pi"
bind -n 'C-\' detach-client
END
    # In a variable, as tmux takes an argument that ends in a semicolon for its own.
    PIBOX_COMMAND=$command own -f "$file" new-session -d -s pi sh -c 'eval "unset PIBOX_COMMAND; exec $PIBOX_COMMAND"' || exit 125
    rm "$file"
    [ -n "$attach" ] || sleep 1 # so that a mistake in its arguments shows
fi

[ -n "$(state)" ] || refuse "No pi is detached here. Start one with --detach."
[ -z "$attach" ] || [ "$(state)" != running ] || own attach-session -t pi
status=$(state)
if [ "$status" = running ]; then
    echo 'pi keeps running in the background. To return to it, run "pibox pi --attach", with the same --box, --host or --native if you gave one. Ctrl-\ detaches again.' >&2
else
    own capture-pane -p -J -S -200 | cat -s
    own kill-server
    exit "${status:-1}"
fi
