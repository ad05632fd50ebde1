<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache's mqadmin. Only resolved, never built: see scripts/lib/java.sh. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmq.compat</groupId>
  <artifactId>tools</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${jars.version}</version>
    </dependency>
  </dependencies>
</project>
