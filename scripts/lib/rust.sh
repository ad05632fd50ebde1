# shellcheck shell=bash
# The Rust client's side of the scenario rust-beside-java. Needs process.sh.

# rust_build_peer SCENARIO...
# Builds the program and names it in RUST_PEER, if that scenario is among these.
rust_build_peer() {
  [[ " $* " == *" rust-beside-java "* ]] || return 0
  cargo build --quiet --locked --example compat-peer || die "cannot build the Rust client"
  RUST_PEER=$(realpath "${CARGO_TARGET_DIR:-target}/debug/examples/compat-peer")
  export RUST_PEER
}
