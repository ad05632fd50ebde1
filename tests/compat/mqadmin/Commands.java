package ringmq.mqadmin;

import static ringmq.mqadmin.Mqadmin.attempt;
import static ringmq.mqadmin.Mqadmin.run;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;

/**
 * Runs mqadmin's commands in the order of a topic's life. The argument is the tools' version. With
 * the property ringmq.controller, it runs those for that controller instead, and with
 * ringmq.accounts those for users and their rights.
 */
public final class Commands {
    private static final String CLUSTER = "DefaultCluster";
    private static final String BROKER = "broker-a";

    private final String version;
    private final boolean isOld;
    private final String topic;
    private final String group;
    private final String home = System.getProperty("user.home");
    private String address;
    private DefaultMQProducer producer;
    private SendResult sent;
    private Application application;
    private Application rewound;
    private boolean allPassed = true;

    private Commands(String version) {
        this.version = version;
        isOld = version.startsWith("4.");
        topic = "admin-topic-" + version.charAt(0);
        group = "admin-group-" + version.charAt(0);
    }

    public static void main(String[] args) {
        Hurry.watch(Thread.currentThread());
        Commands all = new Commands(args[0]);
        String controller = System.getProperty("ringmq.controller");
        if (controller != null) {
            all.step("controllers", new Controllers(controller, BROKER)::check);
            System.exit(all.allPassed ? 0 : 1);
        }
        if (Boolean.getBoolean("ringmq.accounts")) {
            Accounts accounts = new Accounts();
            all.step("users", accounts::users);
            all.step("acls", accounts::rights);
            all.step("copying-accounts", accounts::copies);
            all.step("changing-accounts", accounts::changes);
            System.exit(all.allPassed ? 0 : 1);
        }
        all.step("topics", all::topics);
        all.step("sending", all::sending);
        all.step("groups", all::groups);
        all.step("look-ups", all::lookUps);
        all.step("statistics", all::statistics);
        if (!all.isOld) {
            all.step("replicas", all::replicas);
            all.step("consume-mode", all::consumeMode);
            all.step("grpc-settings", all::grpcSettings);
            all.step("retention-limits", new Attributes(CLUSTER, all.home)::check);
        }
        all.step("exports", all::exports);
        all.step("offsets", all::offsets);
        all.step("name-server", all::nameServer);
        all.step("permissions", all::permissions);
        all.step("online-reset", () -> all.rewound.await("first", 2));
        all.step("deleting", all::deleting);
        System.exit(all.allPassed ? 0 : 1);
    }

    private void step(String name, Check.Step step) {
        long start = System.nanoTime();
        String failure = "";
        try {
            step.run();
        } catch (Exception | AssertionError e) {
            failure = ("\n" + e).replace("\n", "\n      ");
            allPassed = false;
        }
        System.out.printf("%-5s %-6s %-26s %5.1f s%s%n", failure.isEmpty() ? "ok" : "FAIL", version,
            "mqadmin " + name, (System.nanoTime() - start) / 1e9, failure);
    }

    private void topics() {
        address = run("updateTopic -c %s -t %s -r 2 -w 2", CLUSTER, topic)
            .find("create topic to (\\S+) success").group(1);
        run("topicRoute -t %s", topic).has("\"readQueueNums\":\\s*2").has(address);
        run("topicList").has(topic);
        run("topicClusterList -t %s", topic).has(CLUSTER);
        run("updateTopicPerm -c %s -t %s -p 4", CLUSTER, topic).has("from 6 to 4");
        run("updateTopicPerm -c %s -t %s -p 6", CLUSTER, topic).has("from 4 to 6");
    }

    private void sending() throws Exception {
        producer = new DefaultMQProducer(group + "-producers", true, null);
        producer.setInstanceName(group + "-producer");
        producer.setHeartbeatBrokerInterval(500);
        producer.start();
        byte[] body = "first".getBytes(StandardCharsets.UTF_8);
        Message first = new Message(topic, "red", "key-1", body);
        sent = producer.send(first, new MessageQueue(topic, BROKER, 0));
        run("sendMessage -t %s -p second -c blue -b %s -i 0", topic, BROKER).has("SEND_OK");
        run("topicStatus -t %s", topic).has("%s 0 0 2 20", BROKER).has("%s 1 0 0", BROKER);
        // A client of 4.9 takes 10 s to follow, so the outcome is looked at last.
        rewound = new Application(group + "-rewound", topic);
        rewound.await("second", 1);
        run("resetOffsetByTime -g %s-rewound -t %s -s 0", group, topic).has("0 0");
    }

    private void groups() throws Exception {
        run("updateSubGroup -c %s -g %s -r 5", CLUSTER, group).has("success");
        run("getConsumerConfig -g %s", group).has("retryMaxTimes\\s*= 5")
            .has("consumeFromMinEnable\\s*= false");
        application = new Application(group, topic);
        application.await("second", 1);
        Check.eventually(() -> {
            application.commit();
            run("consumerProgress -g %s", group).has("%s %s 0 2 2 0 .*20", topic, BROKER);
        });
        String id = application.clientId();
        run("consumerProgress -g %s -s true", group).has("0 2 2 %s", id.split("@")[0]);
        run("consumerProgress").has("%s 1 V%s PUSH CLUSTERING", group, version.replace('.', '_'));
        run("consumerConnection -g %s", group).has("%s \\S+ JAVA", id).has("red \\|\\| blue")
            .has("CONSUME_PASSIVELY").has("CONSUME_FROM_FIRST_OFFSET");
        run("consumerStatus -g %s -i %s", group, id).has("%s %s 0 2", topic, BROKER);
        Check.eventually(() -> run("producerConnection -g %s-producers -t %s", group, topic)
            .has("%s \\S+ JAVA", producer.buildMQClientId()));
        run("producer -b %s", address).has("%s-producers.*%s", group, producer.buildMQClientId());
    }

    private void grpcSettings() throws Exception {
        String policy = "{\"type\":\"CUSTOMIZED\",\"customizedRetryPolicy\":{\"next\":[1500]}}";
        run("updateSubGroup -c %s -g %s-fifo -o true -p %s", CLUSTER, group, policy).has("success");
        run("getConsumerConfig -g %s-fifo", group).has("consumeMessageOrderly\\s*= true")
            .has("next=\\[1500]");
        run("updateTopic -c %s -t %s-fifo -a +message.type=FIFO", CLUSTER, topic).has("success");
    }

    private void consumeMode() throws Exception {
        String poppers = group + "-poppers";
        run("setConsumeMode -c %s -t %s -g %s -m POP -q 8", CLUSTER, topic, poppers).has("success");
        Application popper = new Application(poppers, topic, false);
        popper.await("second", 1);
        Check.eventually(
            () -> run("consumerProgress -g %s", poppers).has("%s %s 0 2 2 0", topic, BROKER));
        run("consumerStatus -g %s -i %s", poppers, popper.clientId())
            .has("Consumer Pop Detail#\\s+#Topic.*\\s+%s %s -1", topic, BROKER);
        run("setConsumeMode -b %s -t %s -g %s -m PULL", address, topic, poppers).has("success");
        popper.stop();
    }

    private void lookUps() throws Exception {
        String byId = "queryMsgById -i " + sent.getOffsetMsgId() + (isOld ? "" : " -t " + topic);
        run(byId).has("Keys: \\[key-1]").has("%s, trackType=CONSUMED,", group);
        run("%s -g %s -d %s", byId, group, application.clientId()).has("CR_SUCCESS");
        application.await("first", 2);
        run("queryMsgByKey -t %s -k key-1", topic).has("%s 0 0", sent.getMsgId());
        run("queryMsgByUniqueKey -t %s -i %s", topic, sent.getMsgId()).has("Tags: \\[red]");
        run("queryMsgByOffset -t %s -b %s -i 0 -o 1", topic, BROKER).has("Tags: \\[blue]");
        run("printMsg -t %s", topic).has("BODY: first").has("BODY: second");
        run("consumeMessage -t %s -b %s -i 0 -o 1", topic, BROKER).has("BODY: second");
        Check.eventually(() -> run("queryMsgTraceById -i %s", sent.getMsgId())
            .has("Pub %s-producers", group));
    }

    private void statistics() {
        run("clusterList").has("%s %s 0 %s V5_5_0 \\d+\\.\\d\\d", CLUSTER, BROKER, address);
        run("clusterList -m").has("%s %s \\d+ \\d+ [1-9]\\d* [1-9]", CLUSTER, BROKER);
        run("brokerStatus -b %s", address).has("msgPutTotalTodayNow\\s*: [1-9]");
        run("statsAll -t %s", topic).has("%s %s 0 \\S+ \\S+ 2 2", topic, group);
        run("brokerConsumeStats -b %s", address).has("%s %s %s 0 2 2 0", topic, group, BROKER);
        run("topicList -c").has("%s %s %s\\s", CLUSTER, topic, group);
    }

    private void replicas() {
        String slave = run("clusterList").find("%s %s 1 (\\S+)", CLUSTER, BROKER).group(1);
        run("haStatus -c %s", CLUSTER).has("%s [1-9]\\d* \\d+ \\S+ OK", slave);
        run("haStatus -b %s", slave).has("#MasterAddr %s", address)
            .has("#CommitLogMaxOffset [1-9]");
    }

    private void exports() throws Exception {
        run("exportMetadata -c %s -f %s", CLUSTER, home);
        exported("metadata.json").has("\"topicName\":\\s*\"%s\"", topic)
            .has("\"groupName\":\\s*\"%s\"", group).lacks("TBW102");
        run("exportConfigs -c %s -f %s", CLUSTER, home);
        exported("configs.json").has("\"maxMessageSize\":\\s*\"4194304\"");
        run("getBrokerConfig -b %s", address).has("flushDiskType = SYNC_FLUSH");
    }

    private Mqadmin exported(String file) throws Exception {
        return new Mqadmin(file, Files.readString(Path.of(home, file)));
    }

    private void offsets() {
        application.stop();
        run("cloneGroupOffset -s %s -d %s-copy -t %s", group, group, topic).has("success");
        run("statsAll -t %s", topic).has("%s %s-copy 0 ", topic, group);
        run("resetOffsetByTime -g %s -t %s -s 0", group, topic).has("0 0");
        run("consumerProgress -g %s", group).has("%s %s 0 2 0 2", topic, BROKER);
        if (!isOld) {
            run("resetOffsetByTime -g %s -t %s -s 0 -b %s -q 0 -o 1", group, topic, address);
            run("consumerProgress -g %s", group).has("%s %s 0 2 1 1", topic, BROKER);
        }
        run("skipAccumulatedMessage -g %s -t %s", group, topic).has("0 2");
        run("consumerProgress -g %s", group).has("%s %s 0 2 2 0", topic, BROKER);
    }

    private void nameServer() {
        run("updateTopic -c %s -t %s-ordered -r 3 -w 3 -o true", CLUSTER, topic);
        run("updateOrderConf -m get -t %s-ordered", topic).has("%s:3", BROKER);
        run("updateKvConfig -s ORDER_TOPIC_CONFIG -k %s-ordered -v %s:2", topic, BROKER);
        run("updateNamesrvConfig -k orderMessageEnable -v true");
        run("getNamesrvConfig").has("orderMessageEnable = true");
        run("topicRoute -t %s-ordered", topic).has("\"orderTopicConf\":\\s*\"%s:2", BROKER);
        run("deleteKvConfig -s ORDER_TOPIC_CONFIG -k %s-ordered", topic);
        run("topicRoute -t %s-ordered", topic).lacks(BROKER + ":2");
        run("updateNamesrvConfig -k orderMessageEnable -v false");
    }

    private void permissions() {
        run("wipeWritePerm -b %s", BROKER).has("OK, [1-9]");
        run("topicRoute -t %s", topic).has("\"perm\":\\s*4");
        run("addWritePerm -b %s", BROKER).has("OK, [1-9]");
        run("topicRoute -t %s", topic).has("\"perm\":\\s*6");
        run("updateBrokerConfig -b %s -k brokerPermission -v 4", address);
        run("topicRoute -t %s", topic).has("\"perm\":\\s*4");
        run("updateBrokerConfig -b %s -k brokerPermission -v 6", address);
        attempt("updateBrokerConfig -b %s -k storePathRootDir -v elsewhere", address)
            .has("CODE: 16 .*storePathRootDir");
    }

    private void deleting() {
        rewound.stop();
        producer.shutdown();
        run("deleteSubGroup -c %s -g %s", CLUSTER, group).has("success");
        run("getConsumerConfig -g %s", group).lacks("retryMaxTimes");
        run("deleteTopic -c %s -t %s", CLUSTER, topic).has("success");
        attempt("topicRoute -t %s", topic).has("CODE: 17");
    }
}
