package ringmq.compat.scenarios;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import ringmq.compat.Check;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Messages;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** Sending and consuming over the client's other header format, and its other port. */
final class Transport {
    private Transport() {
    }

    @Scenario(value = "binary-headers", jvmOptions = "-Drocketmq.serialize.type=ROCKETMQ")
    static void binaryHeaders(Fixture fixture) throws Exception {
        Check.equal("header format", SerializeType.ROCKETMQ,
            RemotingCommand.getSerializeTypeConfigInThisServer());
        roundTrip(fixture, false);
    }

    /** The client sends everything but pulls to the broker's port minus two, with no fallback. */
    @Scenario("vip-channel")
    static void vipChannel(Fixture fixture) throws Exception {
        roundTrip(fixture, true);
    }

    private static void roundTrip(Fixture fixture, boolean vip) throws Exception {
        Topic topic = fixture.topic(2);
        topic.producer().setVipChannelEnabled(vip);
        List<Message> sent = Messages.samples(topic.name(), 20);
        for (int i = 0; i < sent.size(); i++) {
            topic.send(sent.get(i), i % 2);
        }

        String group = fixture.name("group");
        Member member = fixture.member(group);
        member.consumer().setVipChannelEnabled(vip);
        member.start(topic);
        topic.awaitCommitted(group);
        Messages.checkIntactInAnyOrder(sent, member.messages());
    }
}
