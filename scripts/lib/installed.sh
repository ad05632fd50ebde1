# shellcheck shell=bash
# What the checks of an installed ringmq share.

# round_trip RINGMQ NAME_SERVER
# Sends a message to a new topic, and reads it back.
round_trip() {
  local read
  "$1" produce installed hello --namesrv "$2" >/dev/null
  read=$("$1" consume installed --no-wait --namesrv "$2")
  [[ $read == hello ]] || die "sent hello, and read '$read'"
}
