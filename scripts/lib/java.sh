# shellcheck shell=bash
# Jars from Maven Central, and javac. Needs process.sh, and the repository as working directory.

JAVA_OUTPUT=$PWD/target/compat

# The first is the current client; the second is the last of the 4.x line.
# shellcheck disable=SC2034
CLIENT_VERSIONS=(5.5.0 4.9.8)
# Earlier releases that are still in wide use. They run only on request.
# shellcheck disable=SC2034
OLDER_CLIENT_VERSIONS=(5.1.4 5.0.0 4.5.2)
CURRENT_GRPC_JAVA=5.2.2

# fetch_jars NAME VERSION
# Resolves tests/compat/poms/NAME.xml at VERSION, once, and prints the directory of its jars.
fetch_jars() {
  local pom=tests/compat/poms/$1.xml version=$2 dir partial
  dir=$JAVA_OUTPUT/jars/$1-$version-$(cksum <"$pom" | cut -d' ' -f1)
  if [[ ! -d $dir ]]; then
    command -v mvn >/dev/null || die "mvn is not on PATH: install Maven"
    echo "fetching the $1 $version jars" >&2
    mkdir -p "$JAVA_OUTPUT/jars"
    # Renamed when complete, so that an interrupted fetch is never taken for a finished one.
    partial=$(mktemp -d "$dir.XXXXXX")
    if ! mvn --batch-mode --file "$pom" "-Djars.version=$version" \
      -DincludeScope=runtime "-DoutputDirectory=$partial" \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
      >"$partial/maven.log" 2>&1; then
      tail -n 20 "$partial/maven.log" >&2
      rm -rf "$partial"
      die "Maven could not fetch the $1 $version jars"
    fi
    mv -T "$partial" "$dir" 2>/dev/null || rm -rf "$partial"
  fi
  echo "$dir"
}

# compile_java JARS OUTPUT SOURCE...
# Replaces the directory OUTPUT with freshly compiled classes. Any warning is an error.
compile_java() {
  local jars=$1 output=$2
  shift 2
  rm -rf "$output"
  mkdir -p "$output"
  javac -J-XX:TieredStopAtLevel=1 --release 17 -encoding UTF-8 -proc:none -Xlint:all -Werror \
    -cp "$jars/*" -d "$output" "$@"
}

# compile_suite CLIENT_VERSION
# Compiles the compatibility suite against that client and prints the class path that runs it.
# A package of scenarios that is named after a release, such as v5_3_2, is left out for earlier
# clients. The programs in the package compat.v5 are for the current client alone.
compile_suite() {
  local version=$1 classes=$JAVA_OUTPUT/classes/client-$1 root=tests/compat/src/ringmq/compat
  local jars sources package since filter=()
  jars=$(fetch_jars client "$version") || return
  [[ $version == "${CLIENT_VERSIONS[0]}" ]] || filter=(-not -path "$root/v5/*")
  for package in "$root"/scenarios/v*/; do
    since=$(basename "$package" | tr _ .)
    printf '%s\n' "$since" "v$version" | sort --version-sort --check=quiet ||
      filter+=(-not -path "$package*")
  done
  mapfile -t sources < <(find "$root" -name '*.java' "${filter[@]}")
  compile_java "$jars" "$classes" "${sources[@]}" || return
  echo "$classes:$jars/*"
}

# compile_load USER
# Compiles the load driver, and prints the class path that runs it. Each USER has its own classes,
# so that one script does not replace them under another.
compile_load() {
  local classes=$JAVA_OUTPUT/classes/load-$1 jars grpc_jars
  jars=$(fetch_jars client "${CLIENT_VERSIONS[0]}") || return
  grpc_jars=$(fetch_jars grpc-client "$CURRENT_GRPC_JAVA") || return
  compile_java "$jars/*:$grpc_jars" "$classes" tests/compat/load/*.java || return
  echo "$classes:$jars/*:$grpc_jars/*"
}

# Compiles the clients that scripts/check-console looks at, and prints the class path that runs them.
compile_shop() {
  local classes=$JAVA_OUTPUT/classes/shop jars
  jars=$(fetch_jars client "${CLIENT_VERSIONS[0]}") || return
  compile_java "$jars" "$classes" tests/compat/shop/*.java tests/compat/load/{Commands,Workers}.java ||
    return
  echo "$classes:$jars/*"
}

# Compiles the consumer of scripts/check-archive, and prints the class path that runs it.
compile_replay() {
  local classes=$JAVA_OUTPUT/classes/replay jars
  jars=$(fetch_jars client "${CLIENT_VERSIONS[0]}") || return
  compile_java "$jars" "$classes" tests/compat/archive/Replay.java || return
  echo "$classes:$jars/*"
}

# compile_probe NAME VERSION CLASS
# Compiles one of the clients of perf/failover against those jars, and prints its class path.
compile_probe() {
  local classes=$JAVA_OUTPUT/classes/probe-$1-$2 jars
  jars=$(fetch_jars "$1" "$2") || return
  compile_java "$jars" "$classes" "perf/java/failover/$3.java" || return
  echo "$classes:$jars/*"
}
