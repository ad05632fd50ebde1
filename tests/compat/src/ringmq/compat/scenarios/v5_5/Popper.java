package ringmq.compat.scenarios.v5_5;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.mqclient.MQClientAPIExt;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.NotificationRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;
import ringmq.compat.Check;
import ringmq.compat.Fixture;

/** One group on one topic, through the calls with which Apache's proxy consumes. */
final class Popper {
    private static final int TIMEOUT = Fixture.REQUEST_TIMEOUT_MILLIS;

    final MQClientAPIExt api;
    final String address;
    final String group;
    private final String topic;
    private final String broker;

    Popper(Fixture fixture, String topic) throws Exception {
        ClientConfig config = new ClientConfig();
        api = new MQClientAPIExt(config, new NettyClientConfig(), null, null);
        fixture.adopt(config, api::shutdown);
        api.updateNameServerAddressList(config.getNamesrvAddr());
        api.start();
        this.topic = topic;
        address = fixture.admin().masterOf(topic);
        broker = fixture.admin().queues(topic).get(0).getBrokerName();
        group = fixture.name("group");
    }

    /** A POP of all queues that hides for a minute and does not wait, unless it is changed. */
    List<MessageExt> pop(int most, Consumer<PopMessageRequestHeader> change) throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(most);
        header.setInvisibleTime(60_000);
        header.setBornTime(System.currentTimeMillis());
        change.accept(header);
        PopResult result = api.popMessageAsync(address, broker, header, TIMEOUT).get();
        return result.getMsgFoundList() == null ? List.of() : result.getMsgFoundList();
    }

    /** POPs until it has so many messages. */
    List<MessageExt> await(int count, Consumer<PopMessageRequestHeader> change) throws Exception {
        List<MessageExt> all = new ArrayList<>();
        Check.eventually(() -> {
            all.addAll(pop(count - all.size(), change));
            Check.equal("messages popped", count, all.size());
        });
        return all;
    }

    void ack(MessageExt message) throws Exception {
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts(message), topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts(message)));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts(message)));
        header.setExtraInfo(handle(message));
        succeed(api.ackMessageAsync(address, header, TIMEOUT));
    }

    void ackAll(List<MessageExt> messages) throws Exception {
        List<String> handles = messages.stream().map(Popper::handle).toList();
        succeed(api.batchAckMessageAsync(address, topic, group, handles, TIMEOUT));
    }

    /** Changes the invisible time, and gives the message its new handle. */
    void hide(MessageExt message, long millis) throws Exception {
        ChangeInvisibleTimeRequestHeader header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts(message), topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts(message)));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts(message)));
        header.setExtraInfo(handle(message));
        header.setInvisibleTime(millis);
        AckResult result = succeed(api.changeInvisibleTimeAsync(address, broker, header, TIMEOUT));
        message.getProperties().put(MessageConst.PROPERTY_POP_CK, result.getExtraInfo());
    }

    CompletableFuture<Boolean> hasMessage(long waitMillis) {
        NotificationRequestHeader header = new NotificationRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setPollTime(waitMillis);
        header.setBornTime(System.currentTimeMillis());
        return api.notification(address, header, waitMillis + TIMEOUT);
    }

    private static AckResult succeed(CompletableFuture<AckResult> call) throws Exception {
        Check.equal("status", AckStatus.OK, call.get().getStatus());
        return call.get();
    }

    private static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    private static String[] parts(MessageExt message) {
        return ExtraInfoUtil.split(handle(message));
    }
}
