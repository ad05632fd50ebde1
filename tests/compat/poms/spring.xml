<?xml version="1.0" encoding="UTF-8"?>
<!-- Spring Boot and the client come with the starter. Only resolved: see scripts/lib/java.sh. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ringmq.compat</groupId>
  <artifactId>spring</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>${jars.version}</version>
    </dependency>
  </dependencies>
</project>
