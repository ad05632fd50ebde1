# shellcheck shell=bash
# The suites of scripts/compat that run in the background, beside the Java client's.
#
# A suite NAME has scenarios called NAME-..., and two functions. NAME_prepare fetches and builds
# it. NAME_suite takes `--list`, or `NAMESRV LABEL SCENARIO...` and prints a line for each that
# starts with "ok" or "FAIL". It may keep files under $HOME, which is a directory of the run.
# shellcheck disable=SC2154 # scripts/compat sets wanted, target, namesrv, grpc and run_dir.

source scripts/lib/go.sh
source scripts/lib/spring.sh
source scripts/lib/python.sh
source scripts/lib/crossing.sh
source scripts/lib/grpc.sh
source scripts/lib/access.sh

OTHER_SUITES=(go spring python crossing access grpc-java grpc-python)
# These take minutes to fetch or to build, and run only on request.
FURTHER_SUITES=(grpc-go grpc-node grpc-rust)

declare -A APACHE_GETS_WRONG=(
  [go-tag-non-ascii]="Apache's broker trusts the Go client's tag hashes"
  [python-batch]="Apache's broker stores the Python client's batch as one message"
  [grpc-java-newcomer]="Apache's proxy creates no topic"
  [grpc-java-tools]="Apache's broker does not know the clients of a proxy in cluster mode"
  [grpc-python-readme]="Apache's proxy creates no topic"
  [grpc-node-compressed]="Apache's proxy passes on zlib, which this client cannot read"
  [grpc-rust-compressed]="Apache's proxy passes on zlib, which this client cannot read"
)

others=()
declare -A other_prepared=() other_pids=() other_counts=()

choose_other() {
  [[ " ${OTHER_SUITES[*]} ${FURTHER_SUITES[*]} " == *" $1 "* ]] ||
    die "no suite is called '$1': see --help"
  [[ " ${others[*]} " == *" $1 "* ]] || others+=("$1")
}

prepare_other() {
  [[ -n ${other_prepared[$1]:-} ]] || "$1_prepare" || die "cannot prepare the $1 suite"
  other_prepared[$1]=true
}

# Prepares the suites that have a wanted scenario, and adds those scenarios to `selected`.
select_others() {
  local suite names name
  for suite in "${others[@]}"; do
    selected["$suite"]=
    ((${#wanted[@]} == 0)) || [[ " ${wanted[*]}" == *" $suite-"* ]] || continue
    prepare_other "$suite"
    names=$(HOME=$JAVA_OUTPUT "${suite}_suite" --list) || die "cannot list the $suite suite"
    for name in $names; do
      if ((${#wanted[@]} == 0)) || [[ " ${wanted[*]} " == *" $name "* ]]; then
        selected["$suite"]+="$name "
      fi
    done
  done
}

start_others() {
  local suite name names home
  for suite in "${others[@]}"; do
    names=() home=$run_dir/$suite
    for name in ${selected[$suite]}; do
      if [[ $target == apache && -n ${APACHE_GETS_WRONG[$name]:-} ]]; then
        printf '%-5s %-6s %s: %s\n' skip "$suite" "$name" "${APACHE_GETS_WRONG[$name]}"
      elif [[ $suite == grpc-* && -z $grpc ]]; then
        printf '%-5s %-6s %s: %s\n' skip "$suite" "$name" "nothing serves gRPC: see --help"
      else
        names+=("$name")
      fi
    done
    ((${#names[@]} > 0)) || continue
    mkdir "$home"
    # Job control gives the suite a process group, by which stop_others ends all of it.
    set -m
    HOME=$home "${suite}_suite" "$namesrv" "$suite" "${names[@]}" \
      </dev/null >"$home/report" 2>"$home/client.log" &
    set +m
    other_pids[$suite]=$! other_counts[$suite]=${#names[@]}
  done
}

# Waits for each suite, prints its report and counts. A scenario passes only by reporting so.
await_others() {
  local suite status reported
  for suite in "${others[@]}"; do
    [[ -n ${other_pids[$suite]:-} ]] || continue
    status=0
    wait "${other_pids[$suite]}" || status=$?
    other_pids[$suite]=
    cat "$run_dir/$suite/report"
    ((status <= 1)) || echo "the $suite suite exited with $status"
    reported=$(grep -c '^ok ' "$run_dir/$suite/report") || true
    passed=$((passed + reported))
    failed=$((failed + ${other_counts[$suite]} - reported))
  done
}

stop_others() {
  local pid
  for pid in "${other_pids[@]}"; do
    [[ -z $pid ]] || kill -KILL -- "-$pid" 2>/dev/null
  done
}
