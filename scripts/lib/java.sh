# shellcheck shell=bash
# Jars from Maven Central, and javac. Needs process.sh, and the repository as working directory.

JAVA_OUTPUT=$PWD/target/compat

# The first is the current client; the second is the last of the 4.x line.
# shellcheck disable=SC2034
CLIENT_VERSIONS=(5.5.0 4.9.8)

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
# Packages named v5 use what only the 5.x client has, and are left out for 4.x.
compile_suite() {
  local version=$1 classes=$JAVA_OUTPUT/classes/client-$1 jars sources filter=()
  jars=$(fetch_jars client "$version") || return
  [[ $version == 4.* ]] && filter=(-not -path '*/v5/*')
  mapfile -t sources < <(find tests/compat/src -name '*.java' "${filter[@]}")
  compile_java "$jars" "$classes" "${sources[@]}" || return
  echo "$classes:$jars/*"
}

# compile_load NAME
# Compiles the clients in tests/compat/NAME, and prints the class path that runs them.
compile_load() {
  local classes=$JAVA_OUTPUT/classes/$1 jars
  jars=$(fetch_jars client "${CLIENT_VERSIONS[0]}") || return
  compile_java "$jars" "$classes" tests/compat/"$1"/*.java || return
  echo "$classes:$jars/*"
}
