# shellcheck shell=bash
# Apache's mqadmin, driven by tests/compat/mqadmin. Needs process.sh, ringmq.sh and java.sh.

# compile_mqadmin VERSION
# Compiles the checks against that rocketmq-tools, and prints the class path that runs them.
compile_mqadmin() {
  local classes=$JAVA_OUTPUT/classes/tools-$1 jars
  jars=$(fetch_jars tools "$1") || return
  compile_java "$jars" "$classes" tests/compat/mqadmin/*.java \
    tests/compat/src/ringmq/compat/Check.java || return
  echo "$classes:$jars/*"
}

# run_mqadmin VERSION NAMESRV HOME JVM_OPTION...
# Prints a line for each family of commands, and fails if one does. For a moment it takes away the
# broker's write permission, so nothing else may be using that broker.
run_mqadmin() {
  local version=$1 namesrv=$2 home=$3 classes
  shift 3
  classes=$(compile_mqadmin "$version") || return
  mkdir -p "$home/conf"
  # The tools of 4.9 do not start without this file.
  echo '<configuration><root level="OFF"/></configuration>' >"$home/conf/logback_tools.xml"
  timeout --foreground 180 java "$@" "-Duser.home=$home" "-Drocketmq.home.dir=$home" \
    "-Drocketmq.namesrv.addr=$namesrv" -cp "$classes" ringmq.mqadmin.Commands "$version" </dev/null
}

# run_mqadmin_on_controller BINARY VERSION DIR JVM_OPTION...
# Starts a name server, a controller and three nodes in DIR, and leaves them to ringmq_stop_all.
run_mqadmin_on_controller() {
  local binary=$1 version=$2 dir=$3 namesrv controller node
  shift 3
  ringmq_start "$binary" namesrv "$dir/namesrv" && ringmq_start "$binary" controller "$dir/controller" ||
    return
  namesrv=$(ringmq_namesrv "$dir/namesrv")
  controller=$(sed -n 's/.*controller listening on \([^ ,]*\).*/\1/p' "$dir/controller/console.log")
  for node in 1 2 3; do
    ringmq_start "$binary" broker "$dir/node-$node" --namesrv "$namesrv" --controllers "$controller" \
      --shards 1 --memory 64MiB --segment-size 16MiB || return
    ((node != 2)) || ringmq_await "$dir/controller" 'the sync set is' 30 || return
  done
  ringmq_stop "$dir/node-3" 0 2>/dev/null
  run_mqadmin "$version" "$namesrv" "$dir/tools" "$@" "-Dringmq.controller=$controller"
}

# run_mqadmin_on_accounts BINARY VERSION DIR JVM_OPTION...
# Starts two brokers with access rules in DIR, and leaves them to ringmq_stop_all.
run_mqadmin_on_accounts() {
  local binary=$1 version=$2 dir=$3 home=$3/guarded-tools namesrv name flags
  shift 3
  mkdir -p "$home/conf"
  printf '%s\n' '[accounts.root]' 'secret = "root-secret"' 'admin = true' >"$home/rules.toml"
  printf '%s\n' 'access-key = "root"' 'secret = "root-secret"' >"$home/root.toml"
  printf '%s\n' 'accessKey: root' 'secretKey: root-secret' >"$home/conf/tools.yml"
  flags=(--access "$home/rules.toml" --credentials "$home/root.toml" --shards 1 --memory 64MiB
    --segment-size 16MiB)
  ringmq_start "$binary" namesrv "$dir/guarded-namesrv" --access "$home/rules.toml" || return
  namesrv=$(ringmq_namesrv "$dir/guarded-namesrv")
  for name in broker-a broker-b; do
    ringmq_start "$binary" broker "$dir/guarded-$name" --name "$name" --namesrv "$namesrv" \
      "${flags[@]}" || return
  done
  run_mqadmin "$version" "$namesrv" "$home" "$@" -Dringmq.accounts=true
}
