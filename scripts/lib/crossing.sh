# shellcheck shell=bash
# The suite in which compressed bodies cross between Java, Go, Python and Rust. See others.sh.
# Each language sends the lines of its input, or prints a topic's bodies, one to a line.
# shellcheck disable=SC2154 # scripts/compat sets classpath and cli.

CROSSING_CLASSPATH=
# The other three languages give up by themselves.
CROSSING_RUST_SECONDS=60

crossing_prepare() {
  local version=${CLIENT_VERSIONS[0]}
  CROSSING_CLASSPATH=${classpath[$version]:-$(compile_suite "$version")} || return
  prepare_other go && prepare_other python
}

crossing_suite() {
  local namesrv=$1 label=${2:-} name start topic status=0
  if [[ $1 == --list ]]; then
    printf '%s\n' crossing-zlib crossing-lz4-zstd
    return
  fi
  for name in "${@:3}"; do
    start=$SECONDS topic=$name-$$-$RANDOM
    if "${name//-/_}" "$topic" >"$HOME/$name.log" 2>&1; then
      printf '%-5s %-6s %-26s %5d s\n' ok "$label" "$name" $((SECONDS - start))
    else
      printf '%-5s %-6s %-26s %5d s\n' FAIL "$label" "$name" $((SECONDS - start))
      tail -n 15 "$HOME/$name.log" | cut -c 1-200 | sed 's/^/      /'
      status=1
    fi
  done
  return "$status"
}

# Each language sends the text under its own name, and each must read all four.
crossing_zlib() {
  local topic=$1 language
  crossing_text java | tee "$HOME/$topic" | crossing_java --send "$topic" ZLIB || return
  for language in go python rust; do
    crossing_text "$language" | tee -a "$HOME/$topic" | "crossing_$language" --send "$topic" ||
      return
  done
  crossing_read "$topic" java go python rust
}

# The Go and Python clients know only zlib.
crossing_lz4_zstd() {
  local topic=$1
  { crossing_text lz4 && crossing_text zstd; } >"$HOME/$topic"
  crossing_java --send "$topic" LZ4 ZSTD <"$HOME/$topic" || return
  crossing_read "$topic" java rust
}

# crossing_text NAME
# Prints one line of about 200 KiB, which spans several of LZ4's and Zstandard's blocks.
crossing_text() {
  printf '%s:' "$1"
  printf ' order %d leaves Zürich for 杭州;' {1..6000}
  echo
}

# crossing_read TOPIC LANGUAGE...
# Requires each language to print the lines that were sent, in any order.
crossing_read() {
  local topic=$1 sent=$HOME/$1 language
  for language in "${@:2}"; do
    echo "reading with $language"
    "crossing_$language" --receive "$topic" "$(wc -l <"$sent")" >"$sent.$language" || return
    cmp <(LC_ALL=C sort "$sent") <(LC_ALL=C sort "$sent.$language") || return
  done
}

# crossing_LANGUAGE --send TOPIC | --receive TOPIC COUNT
crossing_java() {
  java "${JVM_OPTIONS[@]}" "-Duser.home=$HOME" -cp "$CROSSING_CLASSPATH" \
    ringmq.compat.v5.Crossing "$1" "$namesrv" "${@:2}"
}

crossing_go() {
  go_suite "$1" "$namesrv" "${@:2}"
}

crossing_python() {
  python_suite "$1" "$namesrv" "${@:2}"
}

crossing_rust() {
  local command=(produce "$2")
  [[ $1 == --send ]] || command=(consume "$2" --offset 0 --count "$3")
  timeout --foreground "$CROSSING_RUST_SECONDS" "$cli" "${command[@]}" --namesrv "$namesrv"
}
