# Shared by check-image and check-chart: a scratch folder, and servers that end with the script.
work=$(mktemp -d)
chmod 755 "$work"
declare -A running=()
started=()

clean_up() {
    local index
    # A later server may need an earlier one in order to stop.
    for ((index = ${#started[@]} - 1; index >= 0; index--)); do
        stop "${started[index]}"
    done
    rm -rf --one-file-system "$work"
}
trap clean_up EXIT

fail() {
    echo "$*" >&2
    exit 1
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || fail "$program is missing; see Before a release in docs/operations.md"
    done
}

free_port() { python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }

ask() { curl --silent --show-error --fail --max-time 30 --noproxy '*' "$@"; }

# Runs a command, and shows its output only if it fails.
quietly() { "$@" >"$work/last.log" 2>&1 || fail "$(tail -40 "$work/last.log")"; }

# start NAME COMMAND... runs a server in the background, logging to $work/NAME.log.
start() {
    "${@:2}" >"$work/$1.log" 2>&1 </dev/null &
    running[$1]=$!
    started+=("$1")
}

# await NAME COMMAND... waits until the command succeeds, for as long as that server lives.
await() {
    local deadline=$((SECONDS + 180))
    until "${@:2}" >/dev/null 2>&1; do
        kill -0 "${running[$1]}" 2>/dev/null && ((SECONDS < deadline)) ||
            fail "$(tail -20 "$work/$1.log")"$'\n'"gave up waiting for $1: ${*:2}"
        sleep 1
    done
}

# buildah runs a command as a grandchild, so the signal goes to the last process in the line.
stop() {
    local pid=${running[$1]:-} server child
    [[ -n $pid ]] || return 0
    server=$pid
    while [[ $(ps -o args= -p "$server") == buildah* ]] && child=$(pgrep --newest --parent "$server"); do
        server=$child
    done
    kill "$server" 2>/dev/null || true
    wait "$pid" || true
    unset "running[$1]"
}
