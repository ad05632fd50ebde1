<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache's Java client for gRPC. Only resolved, never built: see scripts/lib/java.sh. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmq.compat</groupId>
  <artifactId>grpc-client</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client-java</artifactId>
      <version>${jars.version}</version>
    </dependency>
  </dependencies>
</project>
