package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const (
	requestTimeout = 10 * time.Second
	// The body of the messages whose sending creates a topic. Members pass over them.
	opening = "opening"
)

// A fixture has one scenario's names and clients. Each client has its own id and connections.
type fixture struct {
	namesrv primitive.NamesrvAddr
	prefix  string
	clients []interface{ Shutdown() error }
}

func newFixture(namesrv, scenario string) *fixture {
	return &fixture{
		namesrv: primitive.NamesrvAddr{namesrv},
		prefix:  fmt.Sprintf("%s-%x", scenario, time.Now().UnixNano()),
	}
}

func (f *fixture) close() {
	for _, client := range f.clients {
		must("shutting down", client.Shutdown())
	}
}

// name returns a topic or group name that no other scenario or run uses.
func (f *fixture) name(role string) string {
	return f.prefix + "-" + role
}

func (f *fixture) nextInstance() string {
	return f.name(fmt.Sprint("client", len(f.clients)))
}

// producerOptions turn retries off, so that no refusal goes unseen.
func (f *fixture) producerOptions(more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNameServer(f.namesrv),
		producer.WithGroupName(f.nextInstance()),
		producer.WithInstanceName(f.nextInstance()),
		producer.WithSendMsgTimeout(requestTimeout),
		producer.WithRetry(0),
	}, more...)
}

func (f *fixture) producer(options ...producer.Option) rocketmq.Producer {
	p, err := rocketmq.NewProducer(f.producerOptions(options...)...)
	must("making a producer", err)
	must("starting a producer", p.Start())
	f.clients = append(f.clients, p)
	return p
}

// topic creates the scenario's topic by sending to it, and returns it with that producer.
func (f *fixture) topic(queues int, options ...producer.Option) (string, rocketmq.Producer) {
	topic := f.name("topic")
	p := f.producer(append(options, producer.WithDefaultTopicQueueNums(queues))...)
	// Only in a batch does the client pass the number of queues on.
	send(p, text(topic, opening), text(topic, opening))
	f.awaitRoute(topic, queues)
	return topic, p
}

// All scenarios share one admin client, as the library gives every one of them the same id.
var routes struct {
	sync.Mutex
	admin.Admin
}

func (f *fixture) awaitRoute(topic string, queues int) {
	eventually("queues of "+topic, func() (err error) {
		routes.Lock()
		defer routes.Unlock()
		if routes.Admin == nil {
			resolver := primitive.NewPassthroughResolver(f.namesrv)
			routes.Admin, err = admin.NewAdmin(admin.WithResolver(resolver))
			must("making an admin client", err)
		}
		found, err := routes.FetchPublishMessageQueues(context.Background(), topic)
		if err != nil {
			return err
		}
		return difference(queues, len(found))
	})
}

func text(topic, body string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(body))
}

func send(p rocketmq.Producer, messages ...*primitive.Message) *primitive.SendResult {
	result, err := p.SendSync(context.Background(), messages...)
	must("sending", err)
	equal("send status", primitive.SendOK, result.Status)
	return result
}

// sendNumbered sends so many messages one by one, and returns their bodies.
func sendNumbered(p rocketmq.Producer, topic, label string, count int) []string {
	var bodies []string
	for i := 0; i < count; i++ {
		bodies = append(bodies, fmt.Sprint(label, "-", i))
		send(p, text(topic, bodies[i]))
	}
	return bodies
}

// A subscription says what a member reads. By default it takes every tag and accepts everything.
type subscription struct {
	group, topic, tags string
	verdict            func(delivery) consumer.ConsumeResult
}

// member starts a push consumer that reads from the beginning unless its group has offsets.
func (f *fixture) member(s subscription, options ...consumer.Option) *member {
	c, err := rocketmq.NewPushConsumer(append([]consumer.Option{
		consumer.WithNameServer(f.namesrv),
		consumer.WithGroupName(f.name(s.group)),
		consumer.WithInstance(f.nextInstance()),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, options...)...)
	must("making a consumer", err)
	m := &member{PushConsumer: c, verdict: s.verdict}
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: s.tags}
	must("subscribing", c.Subscribe(s.topic, selector, m.consume))
	must("starting a consumer", c.Start())
	f.clients = append(f.clients, c)
	return m
}

// restarted gives a member and its successor one id. The client never tells a broker that it is
// leaving, and a heartbeat that races with its shutdown would keep its queues from another id.
func (f *fixture) restarted() consumer.Option {
	return consumer.WithInstance(f.name("restarted"))
}
