# shellcheck shell=bash
# The suites for Apache's gRPC clients, in tests/compat/grpc. See others.sh.
#
# Java's shares the Java suite's runner. Each other language has a program that runs one scenario,
# with the arguments SCENARIO ENDPOINT TOPIC GROUP, on a topic and a group that are made for it here.
# shellcheck disable=SC2154 # scripts/compat sets cli and grpc.

grpc_java_version=$CURRENT_GRPC_JAVA
GRPC_JAVA_CLASSPATH=
GRPC_OUTPUT=$JAVA_OUTPUT/grpc
GRPC_SCENARIOS=(simple push fifo delay transaction compressed)
GRPC_LIMIT_SECONDS=120

# Remoting's client comes along, for the scenarios that cross from one protocol to the other.
grpc-java_prepare() {
  local jars remoting sources classes=$JAVA_OUTPUT/classes/grpc filter=()
  jars=$(fetch_jars grpc-client "$grpc_java_version") || return
  remoting=$(fetch_jars client "${CLIENT_VERSIONS[0]}") || return
  [[ $grpc_java_version == "$CURRENT_GRPC_JAVA" ]] || filter=(-not -name Recent.java)
  mapfile -t sources < <(find tests/compat/grpc/java -name '*.java' "${filter[@]}")
  compile_java "$jars/*:$remoting" "$classes" tests/compat/src/ringmq/compat/*.java \
    "${sources[@]}" || return
  GRPC_JAVA_CLASSPATH="$classes:$jars/*:$remoting/*"
}

grpc-java_suite() {
  NAMESRV_ADDR=$1 java "${JVM_OPTIONS[@]}" "-Duser.home=$HOME" "-Dgrpc.endpoint=$grpc" \
    "-Dringmq.cli=$cli" -cp "$GRPC_JAVA_CLASSPATH" ringmq.compat.Main "$@"
}

# This client's module has the same name as that of the Python client for Remoting.
grpc-python_prepare() {
  [[ -x $GRPC_OUTPUT/venv/bin/pip ]] || python3 -m venv "$GRPC_OUTPUT/venv" || return
  "$GRPC_OUTPUT/venv/bin/pip" install --quiet --disable-pip-version-check \
    --requirement tests/compat/grpc/python/requirements.txt
}

grpc-python_run() {
  timeout "$GRPC_LIMIT_SECONDS" "$GRPC_OUTPUT/venv/bin/python" -B -X utf8 \
    tests/compat/grpc/python/main.py "$@"
}

grpc-python_suite() {
  grpc_suite grpc-python "${GRPC_SCENARIOS[*]} readme" "$@"
}

grpc-node_prepare() {
  npm install --silent --no-audit --no-fund --prefix "$GRPC_OUTPUT" rocketmq-client-nodejs@1.0.8
}

grpc-node_run() {
  NODE_PATH=$GRPC_OUTPUT/node_modules timeout "$GRPC_LIMIT_SECONDS" \
    node tests/compat/grpc/node/main.js "$@"
}

grpc-node_suite() {
  grpc_suite grpc-node "${GRPC_SCENARIOS[*]}" "$@"
}

grpc-go_prepare() {
  (cd tests/compat/grpc/go && go vet && go build -buildvcs=false -o "$GRPC_OUTPUT/go")
}

grpc-go_run() {
  timeout "$GRPC_LIMIT_SECONDS" "$GRPC_OUTPUT/go" "$@"
}

grpc-go_suite() {
  grpc_suite grpc-go "${GRPC_SCENARIOS[*]}" "$@"
}

# The client compiles only with this feature of `time`. Its package is no part of the workspace.
grpc-rust_prepare() {
  mkdir -p "$GRPC_OUTPUT/rust"
  cat >"$GRPC_OUTPUT/rust/Cargo.toml" <<END
package = { name = "grpc-rust", edition = "2024" }
bin = [{ name = "grpc-rust", path = "$PWD/tests/compat/grpc/rust/main.rs" }]
workspace = {}

[dependencies]
rocketmq = "=5.0.0"
time = { version = "0.3", features = ["local-offset"] }
tokio = { version = "1", features = ["macros", "rt-multi-thread"] }
END
  cargo build --quiet --manifest-path "$GRPC_OUTPUT/rust/Cargo.toml" --target-dir "$GRPC_OUTPUT/rust"
}

grpc-rust_run() {
  timeout "$GRPC_LIMIT_SECONDS" "$GRPC_OUTPUT/rust/debug/grpc-rust" "$@"
}

grpc-rust_suite() {
  grpc_suite grpc-rust 'simple compressed' "$@"
}

# grpc_suite SUITE SCENARIOS --list | NAMESRV LABEL SCENARIO...
grpc_suite() {
  local suite=$1 name pid pids=() status=0
  if [[ $3 == --list ]]; then
    for name in $2; do
      echo "$suite-$name"
    done
    return
  fi
  for name in "${@:5}"; do
    NAMESRV_ADDR=$3 grpc_report "$suite" "$name" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do
    wait "$pid" || status=1
  done
  return "$status"
}

# grpc_report SUITE NAME
grpc_report() {
  local started=$SECONDS log=$HOME/$2.log
  if grpc_scenario "$1" "${2#"$1"-}" "$2-$RANDOM" >"$log" 2>&1; then
    printf '%-5s %-6s %-26s %5d s\n' ok "$1" "$2" $((SECONDS - started))
  else
    printf '%-5s %-6s %s\n%s\n' FAIL "$1" "$2" "$(tail -n 15 "$log" | cut -c 1-300 | sed 's/^/      /')"
    return 1
  fi
}

# grpc_scenario SUITE SCENARIO TOPIC
grpc_scenario() {
  local topic=$3 type=normal is_fifo=false
  case $2 in
    readme) type= ;;
    fifo) type=fifo is_fifo=true ;;
    delay | transaction) type=$2 ;;
  esac
  if [[ -n $type ]]; then
    "$cli" topic create "$topic" --type "$type" &&
      "$cli" group create "$topic-group" "--fifo=$is_fifo" --attempts 2 --backoff 1s || return
  fi
  if [[ $2 == compressed ]]; then
    "$cli" produce "$topic" "$(printf 'x%.0s' {1..10240})" || return
  fi
  "$1_run" "$2" "$grpc" "$topic" "$topic-group"
}
