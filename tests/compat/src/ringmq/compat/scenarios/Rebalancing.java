package ringmq.compat.scenarios;

import java.time.Duration;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import ringmq.compat.Check;
import ringmq.compat.ChildJvm;
import ringmq.compat.Fixture;
import ringmq.compat.Member;
import ringmq.compat.Scenario;
import ringmq.compat.Topic;

/** The members of a group divide its queues, and take over from one that leaves or dies. */
final class Rebalancing {
    /** Even two such waits end before a client rebalances without a notice from the broker. */
    private static final Duration NOTICE_LIMIT = Duration.ofSeconds(8);
    private static final Duration JVM_START_LIMIT = Duration.ofSeconds(75);
    private static final Set<Integer> ALL_QUEUES = Set.of(0, 1, 2, 3);
    private static final int KILLED_STATUS = 128 + 9;

    private Rebalancing() {
    }

    @Scenario("members-share-queues")
    static void shareThenLeave(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(ALL_QUEUES.size());
        String group = fixture.name("group");
        Member first = fixture.member(group).start(topic);
        Check.eventually(() -> Check.equal("queues when alone", ALL_QUEUES, first.queueIds(topic)));
        Member second = fixture.member(group).start(topic);
        Check.within(NOTICE_LIMIT, () -> {
            Check.equal("queues kept by the first", 2, first.queueIds(topic).size());
            Check.sameItems("queues of the two", ALL_QUEUES,
                join(first.queueIds(topic), second.queueIds(topic)));
        });

        List<String> shared = topic.sendToEachQueue("shared", 25);
        topic.awaitCommitted(group);
        List<String> firstShare = inQueues(shared, first.queueIds(topic));
        Check.sameItems("received by the first", firstShare, first.bodies());
        Check.sameItems("received by the second",
            inQueues(shared, second.queueIds(topic)), second.bodies());

        second.consumer().shutdown();
        awaitTakeover(first, topic);
        List<String> later = topic.sendToEachQueue("later", 5);
        topic.awaitCommitted(group);
        Check.sameItems("received by the first", join(firstShare, later), first.bodies());
    }

    @Scenario("member-killed")
    static void killed(Fixture fixture) throws Exception {
        Topic topic = fixture.topic(ALL_QUEUES.size());
        String group = fixture.name("group");
        ChildJvm victim = fixture.spawn(StallingConsumer.class, group, topic.name());
        List<String> early = topic.sendToEachQueue("early", 10);
        Check.within(JVM_START_LIMIT, () -> Check.sameItems("finished by the victim", early,
            StallingConsumer.bodies(victim, StallingConsumer.FINISHED)));
        topic.awaitCommitted(group);

        Member survivor = fixture.member(group).start(topic);
        Check.eventually(() -> Check.equal("queues shared", 2, survivor.queueIds(topic).size()));
        Set<Integer> victimQueues = new HashSet<>(ALL_QUEUES);
        victimQueues.removeAll(survivor.queueIds(topic));
        List<String> stalling = topic.sendToEachQueue(StallingConsumer.STALL_LABEL, 1);
        Check.within(NOTICE_LIMIT, () -> Check.that(
            StallingConsumer.bodies(victim, StallingConsumer.STALLED)
                .containsAll(inQueues(stalling, victimQueues)),
            "the victim has not received its share; it printed " + victim.lines()));

        Check.equal("exit status of the victim", KILLED_STATUS, victim.kill());
        List<String> late = topic.sendToEachQueue("late", 10);
        awaitTakeover(survivor, topic);
        topic.awaitCommitted(group);
        Check.sameItems("received by the survivor", join(stalling, late), survivor.bodies());
    }

    private static void awaitTakeover(Member member, Topic topic) throws Exception {
        Check.within(NOTICE_LIMIT,
            () -> Check.equal("queues after the takeover", ALL_QUEUES, member.queueIds(topic)));
    }

    private static List<String> inQueues(List<String> bodies, Set<Integer> queueIds) {
        return bodies.stream().filter(body -> queueIds.contains(Topic.queueIdOf(body))).toList();
    }

    private static <T> List<T> join(Collection<T> first, Collection<T> second) {
        return Stream.concat(first.stream(), second.stream()).toList();
    }
}
