# shellcheck shell=bash
# Background servers for scripts: free ports, readiness and stopping by pid.

# die MESSAGE
die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 2
}

# free_ports COUNT
# Prints the first of COUNT consecutive TCP ports that no socket uses. They lie below the ports of
# outgoing connections and of the launchers in Rust and Python, so they stay free for a late server.
free_ports() {
  local count=$1 used first port attempt
  used=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | awk '{ print $2 }') || true
  for ((attempt = 0; attempt < 100; attempt++)); do
    first=$((20000 + RANDOM % (4000 - count)))
    for ((port = first; port < first + count; port++)); do
      [[ $used == *$(printf ':%04X' "$port")* ]] && continue 2
    done
    echo "$first"
    return
  done
  die "found no $count free ports in a row between 20000 and 24000"
}

# await_line PID FILE WORDS SECONDS
# Waits for WORDS in FILE. Fails if the process ends or the time runs out first.
await_line() {
  local pid=$1 file=$2 words=$3 deadline=$((SECONDS + $4))
  until grep -qswF -- "$words" "$file"; do
    kill -0 "$pid" 2>/dev/null && ((SECONDS < deadline)) || return 1
    sleep 0.05
  done
}

# stop_process PID [SECONDS]
# Ends a child of this shell with SIGTERM, or with SIGKILL after SECONDS (default 20).
# Returns its exit status.
stop_process() {
  local pid=$1 deadline=$((SECONDS + ${2:-20}))
  kill -TERM "$pid" 2>/dev/null || true
  while kill -0 "$pid" 2>/dev/null; do
    ((SECONDS < deadline)) || kill -KILL "$pid" 2>/dev/null || true
    sleep 0.05
  done
  wait "$pid"
}

# Whether a server that listens on every interface can be reached only from here.
has_only_loopback() {
  [[ $(ip -oneline link show up | cut -d: -f2) == ' lo' ]]
}
