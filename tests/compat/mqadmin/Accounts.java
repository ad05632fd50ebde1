package ringmq.mqadmin;

import static ringmq.mqadmin.Mqadmin.attempt;
import static ringmq.mqadmin.Mqadmin.run;
import java.nio.charset.StandardCharsets;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import ringmq.compat.Check;

/**
 * The user and ACL commands, in the order of an account's life, on two brokers with access rules.
 * The tools sign as the administrator in conf/tools.yml, and a producer as the new account.
 */
final class Accounts {
    private static final String CLUSTER = "DefaultCluster";
    private static final String TOPIC = "team-orders";
    private static final String FIRST_SECRET = "first-secret";
    private static final String SECOND_SECRET = "second-secret";

    private String brokerA;
    private String brokerB;
    private int producers;
    private DefaultMQProducer producer;

    void users() throws Exception {
        Mqadmin cluster = run("clusterList");
        brokerA = cluster.find("broker-a 0 (\\S+)").group(1);
        brokerB = cluster.find("broker-b 0 (\\S+)").group(1);
        run("updateTopic -c %s -t %s", CLUSTER, TOPIC).has("success");
        run("createUser -c %s -u team -p %s", CLUSTER, FIRST_SECRET)
            .has("%s success", brokerA).has("%s success", brokerB);
        attempt("createUser -b %s -u team -p other", brokerA).has("exists already");
        run("getUser -b %s -u team", brokerB).has("team null Normal enable");
        run("getUser -b %s -u nobody", brokerB).lacks("nobody");
        run("listUser -c %s", CLUSTER).has("root null Super").has("team null").lacks("-secret");
        run("listUser -b %s -f tea", brokerA).has("team").lacks("root");
        signWith(FIRST_SECRET);
        refused("broker-a", "may not publish");
    }

    void rights() throws Exception {
        run("createAcl -c %s -s User:team -r Topic:team-*,Group:team -a Sub -d Allow", CLUSTER);
        run("getAcl -b %s -s User:team", brokerB).has("Topic:team-\\* \\[Sub] \\[] Allow")
            .has("Group:team \\[Sub] \\[] Allow");
        refused("broker-a", "may not publish");
        run("updateAcl -b %s -s User:team -r Topic:team-* -a Pub,Sub -d Allow", brokerA);
        run("listAcl -b %s -s User:team -r Topic", brokerA)
            .has("User:team Custom Topic:team-\\* \\[Pub, Sub]").lacks("Group:");
        sends("broker-a");
        refused("broker-b", "may not publish");

        run("createAcl -b %s -s User:team -r Topic:%s -a Pub -d Deny", brokerA, TOPIC);
        run("listAcl -c %s", CLUSTER).has("Topic:%s \\[Pub] \\[] Deny", TOPIC);
        refused("broker-a", "may not publish");
        run("deleteAcl -b %s -s User:team -r Topic:%s", brokerA, TOPIC);
        sends("broker-a");
        attempt("createAcl -b %s -s User:team -r Topic:x -a Pub -d Allow -i 127.0.0.1", brokerA)
            .has("rights by address are not supported");
    }

    void copies() throws Exception {
        run("copyAcl -f %s -t %s", brokerA, brokerB).has("copy acl of User:team .* success");
        sends("broker-b");
        run("createUser -b %s -u local -p local-secret", brokerA);
        attempt("copyUser -f %s -t %s -u local", brokerA, brokerB)
            .has("a new user needs a password").has("ringmq cluster copy-config");
        run("listUser -b %s", brokerB).has("team").lacks("local");
    }

    void changes() throws Exception {
        run("updateUser -c %s -u team -p %s", CLUSTER, SECOND_SECRET);
        refused("broker-a", "signature is wrong");
        signWith(SECOND_SECRET);
        sends("broker-a");
        run("updateUser -b %s -u team -s disable", brokerA);
        run("getUser -b %s -u team", brokerA).has("team null Normal disable");
        refused("broker-a", "access key is unknown");
        run("updateUser -b %s -u team -s enable", brokerA);
        sends("broker-a");

        run("deleteAcl -c %s -s User:team", CLUSTER);
        run("getAcl -c %s -s User:team", CLUSTER).lacks("Topic:");
        refused("broker-b", "may not publish");
        run("updateUser -c %s -u team -t Super", CLUSTER);
        sends("broker-b");
        run("deleteUser -c %s -u team", CLUSTER);
        run("listUser -c %s", CLUSTER).has("root").lacks("team");
        refused("broker-b", "access key is unknown");
    }

    /** Returns once the name server, which hears of accounts from the brokers, gives a route. */
    private void signWith(String secret) throws Exception {
        producer = new DefaultMQProducer("team",
            new AclClientRPCHook(new SessionCredentials("team", secret)));
        // Clients of one instance would share the first one's hook.
        producer.setInstanceName("team-" + producers++);
        producer.setSendMsgTimeout((int) Check.PATIENCE.toMillis());
        producer.start();
        Check.eventually(() -> producer.fetchPublishMessageQueues(TOPIC));
    }

    private void sends(String broker) throws Exception {
        Message message = new Message(TOPIC, "body".getBytes(StandardCharsets.UTF_8));
        Check.equal("the status", SendStatus.SEND_OK,
            producer.send(message, new MessageQueue(TOPIC, broker, 0)).getSendStatus());
    }

    private void refused(String broker, String remark) {
        Exception failure = Check.fails(remark, Exception.class, () -> sends(broker));
        String text = failure + ", " + failure.getCause();
        Check.that(text.contains(remark), "expected '" + remark + "' in " + text);
    }
}
