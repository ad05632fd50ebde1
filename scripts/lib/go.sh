# shellcheck shell=bash
# The suite for Apache's Go client, in tests/compat/go. See others.sh.

GO_SUITE=$JAVA_OUTPUT/go-suite

go_prepare() {
  command -v go >/dev/null || die "go is not on PATH: install Go 1.19 or later"
  (cd tests/compat/go && go build -buildvcs=false -o "$GO_SUITE" .)
}

go_suite() {
  "$GO_SUITE" "$@"
}
