package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
)

const probePause = 20 * time.Millisecond

// probe sends and consumes for ever with the client's default settings, for perf/failover. It
// prints the lines that perf/java/failover/Probe.java describes.
func probe(namesrv, topic string) {
	rlog.SetLogLevel("fatal")
	servers := primitive.NamesrvAddr(strings.Split(namesrv, ";"))
	c, err := rocketmq.NewPushConsumer(
		consumer.WithNameServer(servers), consumer.WithGroupName(topic+"-plain"))
	must("making a consumer", err)
	must("subscribing", c.Subscribe(topic, consumer.MessageSelector{},
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			tell("consumer", "ok", string(messages[0].Body))
			return consumer.ConsumeSuccess, nil
		}))
	must("starting a consumer", c.Start())
	p, err := rocketmq.NewProducer(
		producer.WithNameServer(servers), producer.WithGroupName(topic+"-producer"))
	must("making a producer", err)
	must("starting a producer", p.Start())
	for {
		body := fmt.Sprint("send", time.Now().UnixNano())
		result, err := p.SendSync(context.Background(), text(topic, body))
		switch {
		case err != nil:
			tell("send", "failed", err)
		case result.Status != primitive.SendOK:
			tell("send", "failed", result.Status)
		default:
			tell("send", "ok", body)
		}
		time.Sleep(probePause)
	}
}

func tell(who, outcome string, detail any) {
	fmt.Println(time.Now().UnixMilli(), who, outcome, detail)
}
