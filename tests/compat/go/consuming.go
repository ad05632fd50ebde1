package main

import (
	"fmt"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// pushSharesQueues sends to all four queues, round after round, until each member reads two.
func pushSharesQueues(f *fixture) {
	topic, p := f.topic(4)
	s := subscription{group: "group", topic: topic}
	members := []*member{f.member(s), f.member(s)}
	round := 0
	eventually("messages of one round for each member", func() error {
		round++
		label := fmt.Sprint("round-", round)
		sent := sendNumbered(p, topic, label, 4)
		var shares [2]int
		eventually("bodies of "+label, func() error {
			shares = [2]int{}
			missing := map[string]bool{}
			for _, body := range sent {
				missing[body] = true
			}
			for i, m := range members {
				for _, body := range m.bodies() {
					if strings.HasPrefix(body, label+"-") {
						shares[i]++
						delete(missing, body)
					}
				}
			}
			return difference(map[string]bool{}, missing)
		})
		return difference([2]int{2, 2}, shares)
	})
}

func pushResumes(f *fixture) {
	topic, p := f.topic(1)
	s := subscription{group: "group", topic: topic}
	before := sendNumbered(p, topic, "before", 8)
	first := f.member(s, f.restarted())
	first.awaitExactly(before...)
	eventually("the member's own count of its lag", func() error {
		return difference(0, first.GetOffsetDiffMap()[topic])
	})
	must("shutting down", first.Shutdown())

	after := sendNumbered(p, topic, "after", 8)
	f.member(s, f.restarted()).awaitExactly(after...)
}

// orderly refuses one message once. The rest of its key must wait for it.
func orderly(f *fixture) {
	const refused = "key-1/3"
	topic, p := f.topic(4, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	var all []string
	expected := map[string][]string{}
	for step := 0; step < 10; step++ {
		for k := 0; k < 6; k++ {
			key := fmt.Sprint("key-", k)
			body := fmt.Sprint(key, "/", step)
			send(p, text(topic, body).WithShardingKey(key))
			deliveries := []string{body}
			if body == refused {
				deliveries = append(deliveries, body)
			}
			all = append(all, deliveries...)
			expected[key] = append(expected[key], deliveries...)
		}
	}

	verdict := func(d delivery) consumer.ConsumeResult {
		if d.body == refused && d.retries == 0 {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}
	m := f.member(subscription{group: "group", topic: topic, verdict: verdict},
		consumer.WithConsumerOrder(true))
	m.awaitExactly(all...)
	actual := map[string][]string{}
	for _, d := range m.deliveries() {
		key := d.properties[primitive.PropertyShardingKey]
		actual[key] = append(actual[key], d.body)
	}
	equal("order within each key", expected, actual)
}

func retry(f *fixture) {
	topic, p := f.topic(1)
	s := subscription{group: "group", topic: topic, verdict: func(d delivery) consumer.ConsumeResult {
		if d.body == "flaky" && d.retries > 0 {
			return consumer.ConsumeSuccess
		}
		return consumer.ConsumeRetryLater
	}}
	// A group's first member makes the retry topic, and would take 40 s to find it.
	founder := f.member(s, f.restarted())
	f.awaitRoute("%RETRY%"+f.name(s.group), 1)
	must("shutting down", founder.Shutdown())

	m := f.member(s, f.restarted(), consumer.WithMaxReconsumeTimes(2))
	send(p, text(topic, "flaky"))
	poison := send(p, text(topic, "poison"))
	m.awaitExactly("flaky", "flaky", "poison", "poison", "poison")
	retries := map[string][]int32{}
	for _, d := range m.deliveries() {
		equal("topic", topic, d.topic)
		retries[d.body] = append(retries[d.body], d.retries)
	}
	equal("retry counts", map[string][]int32{"flaky": {0, 1}, "poison": {0, 1, 2}}, retries)

	deadLetters := "%DLQ%" + f.name(s.group)
	f.awaitRoute(deadLetters, 1)
	dead := f.member(subscription{group: "inspectors", topic: deadLetters}).awaitExactly("poison")
	equal("id of the dead letter", poison.MsgID, dead["poison"].id)
}

// filterByTag subscribes to two tags of three. This client hashes the UTF-8 bytes of a tag where
// Java hashes UTF-16, so outside ASCII a broker must not trust the hashes in its heartbeat.
func filterByTag(f *fixture, first, second, unwanted string) {
	topic, p := f.topic(1)
	for _, tag := range []string{unwanted, first, unwanted, second} {
		send(p, text(topic, tag).WithTag(tag))
	}
	m := f.member(subscription{group: "group", topic: topic, tags: first + " || " + second})
	m.awaitExactly(first, second)
}
