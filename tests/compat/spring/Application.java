package ringmq.compat.scenarios.spring;

import java.util.Map;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.boot.Banner;
import org.springframework.boot.SpringBootConfiguration;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import ringmq.compat.Fixture;
import ringmq.compat.Topic;

/** One scenario's Spring Boot application, which the starter configures from properties. */
record Application(ConfigurableApplicationContext context) implements AutoCloseable {
    /** For the annotations of listeners. */
    static final String TOPIC = "${scenario.topic}";
    static final String GROUP = "${scenario.group}";

    /** Has no beans but those of the starter and the scenario. */
    @SpringBootConfiguration(proxyBeanMethods = false)
    @EnableAutoConfiguration
    static class Configuration {
    }

    /** Applications start one at a time, since each sets up the JVM's logging. */
    static synchronized Application start(Fixture fixture, Topic topic, Class<?>... beans) {
        Application application = new Application(new SpringApplicationBuilder(Configuration.class)
            .sources(beans)
            .bannerMode(Banner.Mode.OFF)
            .properties(Map.of(
                "logging.level.root", "ERROR",
                "rocketmq.producer.group", fixture.name("template"),
                "rocketmq.producer.send-message-timeout", "10000",
                "rocketmq.producer.retry-times-when-send-failed", "0",
                "rocketmq.producer.retry-times-when-send-async-failed", "0",
                "scenario.topic", topic.name(),
                "scenario.group", fixture.name("group")))
            // An argument, which no variable in the environment can override.
            .run("--rocketmq.name-server=" + topic.producer().getNamesrvAddr()));

        // The broker can call a producer back only after a heartbeat, which may be 30 s away.
        MQClientInstance client = MQClientManager.getInstance()
            .getOrCreateMQClientInstance(application.template().getProducer());
        client.updateTopicRouteInfoFromNameServer(topic.name());
        client.sendHeartbeatToAllBrokerWithLock();
        return application;
    }

    static <T> Message<T> message(T payload) {
        return MessageBuilder.withPayload(payload).build();
    }

    RocketMQTemplate template() {
        return bean(RocketMQTemplate.class);
    }

    <T> T bean(Class<T> type) {
        return context.getBean(type);
    }

    @Override
    public void close() {
        context.close();
    }
}
