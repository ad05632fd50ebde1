<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache's proxy, with the broker that it runs in local mode. Only resolved, never built: see scripts/lib/java.sh. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmq.compat</groupId>
  <artifactId>proxy</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>${jars.version}</version>
    </dependency>
  </dependencies>
</project>
