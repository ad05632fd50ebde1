package ringmq.compat.v5;

import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Messages;

/**
 * Java's part in {@code scripts/lib/crossing.sh}. The arguments are
 * {@code --send NAMESRV TOPIC CODEC...} or {@code --receive NAMESRV TOPIC COUNT}.
 */
public final class Crossing {
    private Crossing() {
    }

    public static void main(String[] args) throws Exception {
        try (Fixture fixture = new Fixture(args[1], "crossing")) {
            if (args[0].equals("--send")) {
                send(fixture, args[2], List.of(args).subList(3, args.length));
            } else {
                printBodies(fixture, args[2], Integer.parseInt(args[3]));
            }
        } catch (Exception | AssertionError e) {
            e.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** Creates the topic with one queue, and sends a line of standard input with each codec. */
    private static void send(Fixture fixture, String topic, List<String> codecs) throws Exception {
        List<String> lines =
            new String(System.in.readAllBytes(), StandardCharsets.UTF_8).lines().toList();
        fixture.admin().putTopic(topic, 1);
        MessageQueue queue = fixture.admin().awaitQueues(topic, 1).get(0);
        DefaultMQProducer producer = fixture.producer();
        producer.start();
        for (int i = 0; i < codecs.size(); i++) {
            CompressionType codec = CompressionType.valueOf(codecs.get(i));
            producer.setCompressType(codec);
            Check.equal("send status", SendStatus.SEND_OK,
                producer.send(Messages.text(topic, lines.get(i)), queue).getSendStatus());
            int flags = fixture.admin().read(queue, i + 1).get(i).getSysFlag();
            Check.equal("stored codec", codec, MessageSysFlag.getCompressionType(flags));
        }
    }

    /** Also requires that whoever sent each message compressed it. */
    private static void printBodies(Fixture fixture, String topic, int count) throws Exception {
        MessageQueue queue = fixture.admin().awaitQueues(topic, 1).get(0);
        for (MessageExt message : fixture.admin().read(queue, count)) {
            Check.that(message.getStoreSize() < message.getBody().length / 2,
                "message " + message.getQueueOffset() + " was not stored compressed");
            System.out.writeBytes(message.getBody());
            System.out.println();
        }
    }
}
