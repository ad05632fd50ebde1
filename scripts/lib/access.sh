# shellcheck shell=bash
# Apache's clients against a RingMQ with access rules and TLS. Each scenario starts a
# server of its own. See others.sh.
# shellcheck disable=SC2154 # scripts/compat sets binary and target.

declare -A ACCESS_CLASS_PATHS=()
ACCESS_OLD_GO=$JAVA_OUTPUT/go-2.1.2

# In 4.x, the hook that signs is not in the client's jars but in the tools'.
access_prepare() {
  local version jars classes
  prepare_other go
  prepare_other grpc-python
  (cd tests/compat/access/go-2.1.2 && go build -buildvcs=false -o "$ACCESS_OLD_GO" .) || return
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
      printf 'access-%s\n' go go-2.1.2 grpc version-1 "${CLIENT_VERSIONS[@]/#/java-}" \
        "${CLIENT_VERSIONS[@]/#/binary-}"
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

# access_version_1_certificates DIR
# As Apache's guide to TLS makes them: RSA, with no extensions, and for no host in particular.
access_version_1_certificates() (
  local name request=(openssl req -newkey rsa:2048 -noenc)
  cd "$1" && "${request[@]}" -x509 -subj /CN=ca -keyout ca.key -out ca.pem || return
  for name in server client; do
    "${request[@]}" -subj "/CN=$name" -keyout "$name.key" |
      openssl x509 -req -CA ca.pem -CAkey ca.key -out "$name.pem" || return
  done
)

# access_scenario NAME DIR
access_scenario() {
  local dir=$2 keys=$HOME rules=tests/compat/access/rules.toml flags status=0
  if [[ $1 == access-version-1 ]]; then
    keys=$dir
    access_version_1_certificates "$keys" || return
  fi
  case $1 in
    # Go's client cannot show a certificate, and before 2.1.3 it has no TLS.
    access-go) flags=() ;;
    access-grpc) flags=(--tls-mode permissive) ;;
    access-go-2.1.2)
      flags=(--tls-mode permissive)
      { echo 'allow-unsigned-routes = true' && cat "$rules"; } >"$dir/rules.toml"
      rules=$dir/rules.toml
      ;;
    *) flags=(--tls-client-ca "$keys/ca.pem") ;;
  esac
  ringmq_start "$binary" standalone "$dir" --shards 1 --segment-size 8MiB \
    --delay-levels '1s 1s 1s' --access "$rules" --tls-cert "$keys/server.pem" \
    --tls-key "$keys/server.key" --tls-ca "$keys/ca.pem" "${flags[@]}" &&
    access_client "$1" "$dir" "$keys" || status=1
  ringmq_stop "$dir" 5 || status=1
  rm -rf "$dir/store"
  return "$status"
}

# access_grpc ENDPOINT
# When this client is denied a route, it raises an error of its own and only logs the broker's code.
access_grpc() {
  local run=(grpc-python_run simple "$1" shop-orders shop-readers)
  "${run[@]}" shop shop-secret || return
  ! "${run[@]}" shop wrong && grep -r 'exception, 40100' "$HOME/logs"
}

# access_client NAME DIR KEYS
access_client() {
  local version=${1##*-} header=JSON namesrv
  namesrv=$(ringmq_namesrv "$2")
  case $1 in
    access-go) timeout 120 "$GO_SUITE" --guarded "$namesrv"; return ;;
    access-go-2.1.2) timeout 120 "$ACCESS_OLD_GO" "$namesrv"; return ;;
    access-grpc) access_grpc "$(ringmq_grpc "$2")"; return ;;
    access-version-1) version=${CLIENT_VERSIONS[0]} ;;
    access-binary-*) header=ROCKETMQ ;;
  esac
  timeout 120 java "${JVM_OPTIONS[@]}" "-Duser.home=$HOME" "-Drocketmq.serialize.type=$header" \
    -Dtls.enable=true -Dtls.test.mode.enable=false -Dtls.client.authServer=true \
    "-Dtls.client.trustCertPath=$3/ca.pem" "-Dtls.client.certPath=$3/client.pem" \
    "-Dtls.client.keyPath=$3/client.key" \
    -cp "${ACCESS_CLASS_PATHS[$version]}" ringmq.compat.access.Guarded "$namesrv"
}
