package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// guarded is Go's part in scripts/lib/access.sh.
func guarded(f *fixture) {
	defer f.close()
	shop := primitive.Credentials{AccessKey: "shop", SecretKey: "shop-secret"}
	topic := f.name("topic")
	p := f.producer(producer.WithCredentials(shop), producer.WithTls(true))
	bodies := sendNumbered(p, topic, "signed", 3)
	m := f.member(subscription{group: "group", topic: topic},
		consumer.WithCredentials(shop), consumer.WithTls(true))
	m.awaitExactly(bodies...)

	guest := primitive.Credentials{AccessKey: "guest", SecretKey: "guest-secret"}
	p = f.producer(producer.WithCredentials(guest), producer.WithTls(true))
	_, err := p.SendSync(context.Background(), text(topic, "denied"))
	if !strings.Contains(fmt.Sprint(err), "may not publish") {
		panic(fmt.Errorf("expected a denial, got %v", err))
	}
}
