package main

import (
	"context"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// A delivery is a message as it was when it arrived. The client changes its own copy afterwards.
type delivery struct {
	topic, body, id string
	properties      map[string]string
	queue           int
	offset          int64
	retries         int32
	arrival         time.Time
}

// A member is a push consumer that remembers every delivery.
type member struct {
	rocketmq.PushConsumer
	verdict  func(delivery) consumer.ConsumeResult
	lock     sync.Mutex
	received []delivery
}

// consume is given one message at a time, which is the client's default.
func (m *member) consume(
	_ context.Context, messages ...*primitive.MessageExt,
) (consumer.ConsumeResult, error) {
	message := messages[0]
	if string(message.Body) == opening {
		return consumer.ConsumeSuccess, nil
	}
	d := delivery{
		topic:      message.Topic,
		body:       string(message.Body),
		id:         message.MsgId,
		properties: message.GetProperties(),
		queue:      message.Queue.QueueId,
		offset:     message.QueueOffset,
		retries:    message.ReconsumeTimes,
		arrival:    time.Now(),
	}
	m.lock.Lock()
	m.received = append(m.received, d)
	m.lock.Unlock()
	if m.verdict == nil {
		return consumer.ConsumeSuccess, nil
	}
	return m.verdict(d), nil
}

// deliveries are in order of arrival.
func (m *member) deliveries() []delivery {
	m.lock.Lock()
	defer m.lock.Unlock()
	return append([]delivery{}, m.received...)
}

func (m *member) bodies() []string {
	var bodies []string
	for _, d := range m.deliveries() {
		bodies = append(bodies, d.body)
	}
	return bodies
}

// awaitExactly waits for these bodies and no others, and returns the last delivery of each.
func (m *member) awaitExactly(bodies ...string) map[string]delivery {
	eventually("bodies received", func() error {
		return difference(sorted(bodies), sorted(m.bodies()))
	})
	byBody := map[string]delivery{}
	for _, d := range m.deliveries() {
		byBody[d.body] = d
	}
	return byBody
}
