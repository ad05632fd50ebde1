# shellcheck shell=bash
# The suite for the RocketMQ starter of Spring Boot, in tests/compat/spring. See others.sh.
# It shares the Java suite's runner and fixtures.

SPRING_STARTER_VERSION=2.3.6
SPRING_CLASSPATH=

spring_prepare() {
  local jars classes=$JAVA_OUTPUT/classes/spring
  jars=$(fetch_jars spring "$SPRING_STARTER_VERSION") || return
  compile_java "$jars" "$classes" tests/compat/src/ringmq/compat/*.java \
    tests/compat/spring/*.java || return
  SPRING_CLASSPATH="$classes:$jars/*"
}

spring_suite() {
  java "${JVM_OPTIONS[@]}" "-Duser.home=$HOME" -cp "$SPRING_CLASSPATH" ringmq.compat.Main "$@"
}
