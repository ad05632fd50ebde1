# shellcheck shell=bash
# Apache RocketMQ's own name server and broker, on loopback. Needs process.sh and java.sh.
#
# Each server keeps its files under the directory that it is given: what it prints in
# console.log, and its own logs in logs/.

APACHE_VERSION=5.5.0
APACHE_CLASSPATH=
APACHE_NAMESRV_PID=
APACHE_BROKER_PID=

# apache_fetch
# Fetches the servers' jars and sets APACHE_CLASSPATH. Call it before starting either server.
apache_fetch() {
  local jars classes=$JAVA_OUTPUT/classes/server
  jars=$(fetch_jars server "$APACHE_VERSION") || return
  compile_java "$jars" "$classes" tests/compat/apache/UnreplicatedHaService.java || return
  mkdir -p "$classes/META-INF/service"
  echo ringmq.apache.UnreplicatedHaService \
    >"$classes/META-INF/service/org.apache.rocketmq.store.ha.HAService"
  APACHE_CLASSPATH="$classes:$jars/*"
}

# apache_compile_filter_cases
# Compiles the program that asks Apache's SQL92 filter for verdicts, and prints its class path.
apache_compile_filter_cases() {
  local jars classes=$JAVA_OUTPUT/classes/filters
  jars=$(fetch_jars server "$APACHE_VERSION") || return
  compile_java "$jars" "$classes" tests/compat/filters/*.java || return
  echo "$classes:$jars/*"
}

# apache_start_namesrv DIR PORT [JVM_OPTION...]
# Returns once it serves on 127.0.0.1:PORT. Sets APACHE_NAMESRV_PID.
apache_start_namesrv() {
  local dir=$1 port=$2
  shift 2
  mkdir -p "$dir/conf"
  printf '%s\n' bindAddress=127.0.0.1 "listenPort=$port" >"$dir/server.properties"
  apache_exec "$dir" namesrv.NamesrvStartup "$@" &
  APACHE_NAMESRV_PID=$!
  await_line "$APACHE_NAMESRV_PID" "$dir/console.log" 'boot success' 60
}

# apache_start_broker DIR PORT NAMESRV_PORT sync|async [JVM_OPTION | SETTING=VALUE]...
# Returns once it serves on 127.0.0.1:PORT and PORT-2 and is registered. Sets APACHE_BROKER_PID.
# An argument that starts with a dash goes to the JVM, any other to the broker's configuration.
apache_start_broker() {
  local dir=$1 port=$2 namesrv_port=$3 flush=$4 argument jvm_options=()
  shift 4
  [[ $flush == sync || $flush == async ]] || die "flush mode '$flush' is neither sync nor async"
  mkdir -p "$dir/conf"
  cat >"$dir/server.properties" <<END
brokerName=broker-a
bindAddress=127.0.0.1
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
listenPort=$port
namesrvAddr=127.0.0.1:$namesrv_port
storePathRootDir=$dir/store
flushDiskType=${flush^^}_FLUSH
diskMaxUsedSpaceRatio=95
END
  for argument in "$@"; do
    case $argument in
      -*) jvm_options+=("$argument") ;;
      *) echo "$argument" >>"$dir/server.properties" ;;
    esac
  done
  apache_exec "$dir" broker.BrokerStartup "${jvm_options[@]}" &
  APACHE_BROKER_PID=$!
  await_line "$APACHE_BROKER_PID" "$dir/console.log" 'boot success' 120 || return
  # It reports success even if its first attempt to register has failed.
  await_line "$APACHE_BROKER_PID" "$dir/logs/rocketmqlogs/broker.log" 'name server completed' 60
}

# apache_stop [SECONDS]
# Stops whichever of the two servers were started, killing one that takes longer than SECONDS.
apache_stop() {
  local pid
  for pid in $APACHE_BROKER_PID $APACHE_NAMESRV_PID; do
    # A JVM that obeys SIGTERM still exits with 143.
    stop_process "$pid" "${1:-30}" 2>/dev/null || true
  done
  APACHE_BROKER_PID=
  APACHE_NAMESRV_PID=
}

# apache_exec DIR MAIN_CLASS [JVM_OPTION...]
# Replaces the calling subshell with the server, so that the subshell's pid is the JVM's.
apache_exec() {
  local dir=$1 main=$2 package opens=()
  shift 2
  for package in java.lang java.nio sun.nio.ch jdk.internal.misc jdk.internal.ref; do
    opens+=("--add-opens=java.base/$package=ALL-UNNAMED")
  done
  ROCKETMQ_HOME=$dir exec java "${opens[@]}" "-Duser.home=$dir" "$@" -cp "$APACHE_CLASSPATH" \
    "org.apache.rocketmq.$main" -c "$dir/server.properties" </dev/null >"$dir/console.log" 2>&1
}
