# shellcheck shell=bash
# Apache's clients against a RingMQ with access rules and enforced TLS. Each scenario starts a
# server of its own. See others.sh.
# shellcheck disable=SC2154 # scripts/compat sets binary and target.

declare -A ACCESS_CLASS_PATHS=()

# In 4.x, the hook that signs is not in the client's jars but in the tools'.
access_prepare() {
  local version jars classes
  prepare_other go
  for version in "${CLIENT_VERSIONS[@]}"; do
    jars=$(fetch_jars tools "$version") || return
    classes=$JAVA_OUTPUT/classes/access-$version
    compile_java "$jars" "$classes" tests/compat/access/*.java \
      tests/compat/src/ringmq/compat/Check.java || return
    ACCESS_CLASS_PATHS[$version]="$classes:$jars/*"
  done
}

access_suite() {
  local name label=${2:-} dir started status=0
  if [[ $1 == --list ]]; then
    [[ $target != ringmq && $target != binary ]] ||
      printf 'access-%s\n' go "${CLIENT_VERSIONS[@]/#/java-}"
    return 0
  fi
  scripts/make-certificates "$HOME" || return 2
  for name in "${@:3}"; do
    dir=$HOME/$name started=$SECONDS
    mkdir "$dir"
    if access_scenario "$name" "$dir" >"$dir/client.log" 2>&1; then
      printf '%-5s %-6s %-26s %5d s\n' ok "$label" "$name" $((SECONDS - started))
    else
      printf '%-5s %-6s %s\n' FAIL "$label" "$name"
      tail -n 15 "$dir/console.log" "$dir/client.log" | cut -c 1-300 | sed 's/^/      /'
      status=1
    fi
  done
  return "$status"
}

# access_scenario NAME DIR
access_scenario() {
  local dir=$2 flags=() pid address status=0
  # Go's client cannot show a certificate.
  [[ $1 == access-go ]] || flags=(--tls-client-ca "$HOME/ca.pem")
  "$binary" standalone --listen 127.0.0.1:0 --namesrv-listen 127.0.0.1:0 --data-dir "$dir/store" \
    --shards 1 --segment-size 8MiB --delay-levels '1s 1s 1s' \
    --access tests/compat/access/rules.toml \
    --tls-cert "$HOME/server.pem" --tls-key "$HOME/server.key" --tls-ca "$HOME/ca.pem" \
    "${flags[@]}" </dev/null >"$dir/console.log" 2>&1 &
  pid=$!
  await_line "$pid" "$dir/console.log" ready 30 &&
    address=$(sed -n 's/.*name server listening on //p' "$dir/console.log") &&
    access_client "$1" "$address" || status=1
  stop_process "$pid" 5 || status=1
  rm -rf "$dir/store"
  return "$status"
}

# access_client NAME NAMESRV
access_client() {
  if [[ $1 == access-go ]]; then
    timeout 120 "$GO_SUITE" --guarded "$2"
    return
  fi
  timeout 120 java "${JVM_OPTIONS[@]}" "-Duser.home=$HOME" -Dtls.enable=true \
    -Dtls.test.mode.enable=false -Dtls.client.authServer=true \
    "-Dtls.client.trustCertPath=$HOME/ca.pem" "-Dtls.client.certPath=$HOME/client.pem" \
    "-Dtls.client.keyPath=$HOME/client.key" \
    -cp "${ACCESS_CLASS_PATHS[${1#access-java-}]}" ringmq.compat.access.Guarded "$2"
}
