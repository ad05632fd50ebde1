package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// The delay levels that scripts/compat gives the broker.
const (
	twoSecondLevel = 1
	oneHourLevel   = 2
)

func produce(f *fixture) {
	topic, p := f.topic(4)
	message := text(topic, "sync").WithTag("paid").WithKeys([]string{"order-7", "user-9"})
	message.WithProperty("city", "Zürich \"old town\"")
	result := send(p, message)

	outcome := make(chan error, 1)
	must("sending asynchronously", p.SendAsync(context.Background(),
		func(_ context.Context, result *primitive.SendResult, err error) {
			if err == nil {
				err = difference(primitive.SendOK, result.Status)
			}
			outcome <- err
		}, text(topic, "async")))
	must("the outcome of an asynchronous send", <-outcome)
	must("sending one way", p.SendOneWay(context.Background(), text(topic, "one-way")))

	m := f.member(subscription{group: "group", topic: topic})
	got := m.awaitExactly("sync", "async", "one-way")["sync"]
	equal("id", result.MsgID, got.id)
	equal("queue", result.MessageQueue.QueueId, got.queue)
	equal("offset", result.QueueOffset, got.offset)
	for _, name := range []string{primitive.PropertyTags, primitive.PropertyKeys, "city"} {
		equal(name, message.GetProperty(name), got.properties[name])
	}
}

func batch(f *fixture) {
	topic, p := f.topic(4)
	var bodies []string
	var messages []*primitive.Message
	for i := 0; i < 10; i++ {
		bodies = append(bodies, fmt.Sprint("entry-", i))
		messages = append(messages, text(topic, bodies[i]).WithTag(fmt.Sprint("tag-", i)))
	}
	result := send(p, messages...)
	equal("ids in the reply", len(bodies), len(strings.Split(result.OffsetMsgID, ",")))

	got := f.member(subscription{group: "group", topic: topic}).awaitExactly(bodies...)
	for i, body := range bodies {
		equal("queue of "+body, result.MessageQueue.QueueId, got[body].queue)
		equal("offset of "+body, result.QueueOffset+int64(i), got[body].offset)
		equal("tag of "+body, messages[i].GetTags(), got[body].properties[primitive.PropertyTags])
	}
}

func delay(f *fixture) {
	topic, p := f.topic(1)
	m := f.member(subscription{group: "group", topic: topic})
	// Once this has arrived, the member would also see a message that came too early.
	send(p, text(topic, "at once"))
	m.awaitExactly("at once")

	send(p, text(topic, "in an hour").WithDelayTimeLevel(oneHourLevel))
	// Brokers count in whole milliseconds.
	start := time.Now().Truncate(time.Millisecond)
	result := send(p, text(topic, "soon").WithDelayTimeLevel(twoSecondLevel))
	got := m.awaitExactly("at once", "soon")["soon"]
	equal("id", result.MsgID, got.id)
	if waited := got.arrival.Sub(start); waited < 2*time.Second {
		panic(fmt.Sprint("a delay of 2 s ended after ", waited))
	}
}

// A transactor decides as a message's body says: at once, or when the broker asks.
type transactor struct {
	asked sync.Map
}

func (t *transactor) ExecuteLocalTransaction(m *primitive.Message) primitive.LocalTransactionState {
	return decision(string(m.Body))
}

func (t *transactor) CheckLocalTransaction(m *primitive.MessageExt) primitive.LocalTransactionState {
	t.asked.Store(string(m.Body), true)
	return decision(strings.TrimSuffix(string(m.Body), " when asked"))
}

func decision(body string) primitive.LocalTransactionState {
	switch body {
	case "commit":
		return primitive.CommitMessageState
	case "roll back":
		return primitive.RollbackMessageState
	default:
		return primitive.UnkonwnState
	}
}

func transaction(f *fixture) {
	topic, plain := f.topic(1)
	t := &transactor{}
	instance := f.name("shared")
	p, err := rocketmq.NewTransactionProducer(t,
		f.producerOptions(producer.WithInstanceName(instance))...)
	must("making a producer", err)
	must("starting a producer", p.Start())
	f.clients = append(f.clients, p)
	// A consumer that starts sends a heartbeat, which tells the broker of its instance's producers.
	m := f.member(subscription{group: "group", topic: topic}, consumer.WithInstance(instance))

	for _, body := range []string{"roll back", "commit", "roll back when asked", "commit when asked"} {
		result, err := p.SendMessageInTransaction(context.Background(), text(topic, body))
		must("sending a half message", err)
		equal("send status", primitive.SendOK, result.Status)
	}
	m.awaitExactly("commit", "commit when asked")
	eventually("a check of the undecided rollback", func() error {
		_, asked := t.asked.Load("roll back when asked")
		return difference(true, asked)
	})
	// Only the two openings and the two commits lie before it.
	equal("offset of the next message", 4, send(plain, text(topic, "next")).QueueOffset)
}
