# Arguments: the folder in which on_create marks its successes, and each mark.
ready=/dev/shm/pibox/ready
[ -e $ready ] || { /opt/pibox/bin/converge apply; [ -e $ready ]; } || exit 1
for mark; do
    [ -e "$0/$mark" ] || { echo "on_create has not succeeded yet. The pod's log has its output."; exit 1; }
done
