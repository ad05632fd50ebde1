# shellcheck shell=bash
# Apache RocketMQ's own name server and broker, on loopback. Needs process.sh and java.sh.
#
# Each server keeps its files under the directory that it is given: what it prints in
# console.log, and its own logs in logs/.

APACHE_VERSION=5.5.0
APACHE_CLASSPATH=
APACHE_NAMESRV_PID=
APACHE_BROKER_PID=
APACHE_PROXY_PID=

# apache_fetch [proxy]
# Fetches the servers' jars and sets APACHE_CLASSPATH. Call it before starting any server.
# shellcheck disable=SC2120 # Most callers need no proxy.
apache_fetch() {
  local jars proxy classes=$JAVA_OUTPUT/classes/server
  jars=$(fetch_jars server "$APACHE_VERSION") || return
  [[ -z ${1:-} ]] || proxy=$(fetch_jars proxy "$APACHE_VERSION") || return
  compile_java "$jars" "$classes" tests/compat/apache/UnreplicatedHaService.java || return
  mkdir -p "$classes/META-INF/service"
  echo ringmq.apache.UnreplicatedHaService \
    >"$classes/META-INF/service/org.apache.rocketmq.store.ha.HAService"
  APACHE_CLASSPATH="$classes:${proxy:+$proxy/*:}$jars/*"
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
  apache_exec "$dir" namesrv.NamesrvStartup -c server.properties "$@" &
  APACHE_NAMESRV_PID=$!
  await_line "$APACHE_NAMESRV_PID" "$dir/console.log" 'boot success' 60
}

# apache_start_broker DIR PORT NAMESRV_PORT sync|async [JVM_OPTION | SETTING=VALUE]...
# Returns once it serves on 127.0.0.1:PORT and PORT-2 and is registered. Sets APACHE_BROKER_PID.
# An argument that starts with a dash goes to the JVM, any other to the broker's configuration.
# With the setting grpcPort, the broker runs inside a proxy in local mode, on that port and the next.
apache_start_broker() {
  local dir=$1 port=$2 namesrv_port=$3 flush=$4 argument jvm_options=() grpc_port=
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
      grpcPort=*) grpc_port=${argument#*=} ;;
      *) echo "$argument" >>"$dir/server.properties" ;;
    esac
  done
  if [[ -n $grpc_port ]]; then
    apache_exec_proxy "$dir" "$grpc_port" "$namesrv_port" \
      "\"proxyMode\": \"local\", \"brokerConfigPath\": \"$dir/server.properties\"" "${jvm_options[@]}" &
    APACHE_BROKER_PID=$!
    await_line "$APACHE_BROKER_PID" "$dir/console.log" 'startup successfully' 120
    return
  fi
  apache_exec "$dir" broker.BrokerStartup -c server.properties "${jvm_options[@]}" &
  APACHE_BROKER_PID=$!
  await_line "$APACHE_BROKER_PID" "$dir/console.log" 'boot success' 120 || return
  # It reports success even if its first attempt to register has failed.
  await_line "$APACHE_BROKER_PID" "$dir/logs/rocketmqlogs/broker.log" 'name server completed' 60
}

# apache_start_proxy DIR PORT NAMESRV_PORT [JVM_OPTION...]
# A proxy in cluster mode, which sees changes within a second. It takes PORT and the next.
apache_start_proxy() {
  apache_exec_proxy "$1" "$2" "$3" '"proxyMode": "cluster",
    "topicRouteServiceCacheRefreshSeconds": 1, "transactionHeartbeatPeriodSecond": 1' "${@:4}" &
  APACHE_PROXY_PID=$!
  await_line "$APACHE_PROXY_PID" "$1/console.log" 'startup successfully' 120
}

# apache_exec_proxy DIR PORT NAMESRV_PORT JSON_MEMBERS [JVM_OPTION...]
apache_exec_proxy() {
  has_only_loopback ||
    die "the proxy listens on every interface, so it needs a network namespace with only loopback"
  mkdir -p "$1/conf"
  cat >"$1/proxy.json" <<END
{"namesrvAddr": "127.0.0.1:$3", "grpcServerPort": $2, "remotingListenPort": $(($2 + 1)),
 "localServeAddr": "127.0.0.1", "remotingAccessAddr": "127.0.0.1", $4}
END
  apache_exec "$1" proxy.ProxyStartup -pc proxy.json "${@:5}"
}

# apache_stop [SECONDS]
# Stops whichever of the servers were started, killing one that takes longer than SECONDS.
apache_stop() {
  local pid
  for pid in $APACHE_PROXY_PID $APACHE_BROKER_PID $APACHE_NAMESRV_PID; do
    # A JVM that obeys SIGTERM still exits with 143.
    stop_process "$pid" "${1:-30}" 2>/dev/null || true
  done
  APACHE_PROXY_PID=
  APACHE_BROKER_PID=
  APACHE_NAMESRV_PID=
}

# apache_exec DIR MAIN_CLASS FILE_FLAG FILE [JVM_OPTION...]
# Replaces the calling subshell with the server, so that the subshell's pid is the JVM's.
apache_exec() {
  local dir=$1 main=$2 file_flag=$3 file=$4 package opens=()
  shift 4
  for package in java.lang java.nio sun.nio.ch jdk.internal.misc jdk.internal.ref; do
    opens+=("--add-opens=java.base/$package=ALL-UNNAMED")
  done
  ROCKETMQ_HOME=$dir exec java "${opens[@]}" "-Duser.home=$dir" "$@" -cp "$APACHE_CLASSPATH" \
    "org.apache.rocketmq.$main" "$file_flag" "$dir/$file" </dev/null >"$dir/console.log" 2>&1
}
