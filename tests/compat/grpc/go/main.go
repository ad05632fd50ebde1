// Runs one scenario with Apache's Go client for gRPC. See scripts/lib/grpc.sh.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	mq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

var (
	topic  = os.Args[3]
	config = &mq.Config{
		Endpoint:      os.Args[2],
		ConsumerGroup: os.Args[4],
		Credentials:   &credentials.SessionCredentials{},
	}
	all = map[string]*mq.FilterExpression{topic: mq.SUB_ALL}
	ctx = context.Background()
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal(expected, actual any) {
	if !reflect.DeepEqual(expected, actual) {
		log.Panicf("expected %v, got %v", expected, actual)
	}
}

func started[C interface{ Start() error }](client C, err error) C {
	check(must(client, err).Start())
	return client
}

func producer() mq.Producer {
	commit := func(*mq.MessageView) mq.TransactionResolution { return mq.COMMIT }
	checker := mq.WithTransactionChecker(&mq.TransactionChecker{Check: commit})
	return started(mq.NewProducer(config, mq.WithTopics(topic), checker))
}

func simpleConsumer() mq.SimpleConsumer {
	wait := mq.WithSimpleAwaitDuration(5 * time.Second)
	return started(mq.NewSimpleConsumer(config, wait, mq.WithSimpleSubscriptionExpressions(all)))
}

func message(body string) *mq.Message {
	return &mq.Message{Topic: topic, Body: []byte(body)}
}

// The client reports a receive that finds nothing as an error.
func receive(consumer mq.SimpleConsumer, count int) (got []*mq.MessageView, bodies []string) {
	for len(got) < count {
		more, err := consumer.Receive(ctx, 32, time.Minute)
		if err != nil && !strings.Contains(err.Error(), "MESSAGE_NOT_FOUND") {
			log.Panic(err)
		}
		got = append(got, more...)
	}
	for _, it := range got {
		bodies = append(bodies, string(it.GetBody()))
	}
	slices.Sort(bodies)
	return
}

// Requires these deliveries, each a body and an attempt, and fails the one called "flaky 1".
func pushed(expected []string) {
	seen := make(chan string, len(expected))
	listener := &mq.FuncMessageListener{Consume: func(it *mq.MessageView) mq.ConsumerResult {
		delivery := fmt.Sprintf("%s %d", it.GetBody(), it.GetDeliveryAttempt())
		if seen <- delivery; delivery == "flaky 1" {
			return mq.FAILURE
		}
		return mq.SUCCESS
	}}
	started(mq.NewPushConsumer(config, mq.WithPushAwaitDuration(5*time.Second),
		mq.WithPushSubscriptionExpressions(all), mq.WithPushMessageListener(listener)))
	for _, delivery := range expected {
		equal(delivery, <-seen)
	}
}

var scenarios = map[string]func(){
	"simple": func() {
		sent := message("paid")
		sent.SetTag("order")
		sent.SetKeys("a")
		sent.AddProperty("city", "Zürich")
		receipt, consumer := must(producer().Send(ctx, sent))[0], simpleConsumer()
		got, bodies := receive(consumer, 1)
		equal([]string{"paid"}, bodies)
		equal([]any{receipt.MessageID, "order", []string{"a"}, map[string]string{"city": "Zürich"}},
			[]any{got[0].GetMessageId(), *got[0].GetTag(), got[0].GetKeys(), got[0].GetProperties()})
		check(consumer.Ack(ctx, got[0]))
	},
	"push": func() {
		must(producer().Send(ctx, message("flaky")))
		pushed([]string{"flaky 1", "flaky 2"})
	},
	"fifo": func() {
		sender, expected := producer(), []string{}
		for number := range 40 {
			sent := message(fmt.Sprint(number))
			sent.SetMessageGroup("user")
			must(sender.Send(ctx, sent))
			expected = append(expected, fmt.Sprint(number, " 1"))
		}
		pushed(expected)
	},
	"delay": func() {
		consumer, sent, start := simpleConsumer(), message("later"), time.Now()
		sent.SetDelayTimestamp(start.Add(5 * time.Second))
		must(producer().Send(ctx, sent))
		_, bodies := receive(consumer, 1)
		equal([]any{[]string{"later"}, true}, []any{bodies, time.Since(start) > 3*time.Second})
	},
	"transaction": func() {
		consumer, sender := simpleConsumer(), producer()
		decided := sender.BeginTransaction()
		must(sender.SendWithTransaction(ctx, message("checked"), sender.BeginTransaction()))
		must(sender.SendWithTransaction(ctx, message("committed"), decided))
		check(decided.Commit())
		_, bodies := receive(consumer, 2)
		equal([]string{"checked", "committed"}, bodies)
	},
	"compressed": func() {
		_, bodies := receive(simpleConsumer(), 1)
		equal([]string{strings.Repeat("x", 10240)}, bodies)
	},
}

func main() {
	scenarios[os.Args[1]]()
}
