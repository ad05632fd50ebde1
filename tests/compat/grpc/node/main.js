// Runs one scenario with Apache's Node.js client for gRPC. See scripts/lib/grpc.sh.

const assert = require("node:assert/strict");
const mq = require("rocketmq-client-nodejs");

const [scenario, endpoints, topic, consumerGroup] = process.argv.slice(2);
const options = { endpoints, namespace: "", requestTimeout: 10_000 };
const consuming = { ...options, consumerGroup, subscriptions: new Map([[topic, "*"]]) };
const COMMIT = 1;

async function started(client) {
  await client.startup();
  return client;
}

const producer = (checker) => started(new mq.Producer({ ...options, topic, checker }));
const simpleConsumer = () => started(new mq.SimpleConsumer({ ...consuming, awaitDuration: 5000 }));
const message = (text, more) => ({ topic, body: Buffer.from(text), ...more });
const texts = (messages) => messages.map((it) => it.body.toString());

async function receive(consumer, count) {
  const got = [];
  while (got.length < count) got.push(...(await consumer.receive(32, 60_000)));
  assert(got.every((it) => !it.corrupted));
  return got;
}

// Each delivery's body and attempt, in their order.
function pushed(count, accepts) {
  return new Promise((resolve, reject) => {
    const seen = [];
    const consume = async (it) => {
      const delivery = `${it.body} ${it.deliveryAttempt}`;
      if (seen.push(delivery) === count) resolve(seen);
      return accepts(delivery) ? mq.ConsumeResult.SUCCESS : mq.ConsumeResult.FAILURE;
    };
    started(new mq.PushConsumer({ ...consuming, messageListener: { consume } })).catch(reject);
  });
}

const scenarios = {
  async simple() {
    const properties = new Map([["city", "Zürich"]]);
    const sent = await (await producer()).send(message("paid", { tag: "order", keys: ["a"], properties }));
    const consumer = await simpleConsumer();
    const [got] = await receive(consumer, 1);
    assert.deepEqual(
      [got.messageId, got.body.toString(), got.tag, got.keys, got.properties],
      [sent.messageId, "paid", "order", ["a"], properties],
    );
    await consumer.ack(got);
  },
  async push() {
    await (await producer()).send(message("flaky"));
    assert.deepEqual(await pushed(2, (it) => it === "flaky 2"), ["flaky 1", "flaky 2"]);
  },
  async fifo() {
    const [sender, numbers] = [await producer(), [...Array(40).keys()]];
    for (const number of numbers) await sender.send(message(`${number}`, { messageGroup: "user" }));
    assert.deepEqual(await pushed(40, () => true), numbers.map((it) => `${it} 1`));
  },
  async delay() {
    const [consumer, sender, start] = [await simpleConsumer(), await producer(), Date.now()];
    const recalled = await sender.send(message("no", { delay: 5000 }));
    await sender.recallMessage(topic, recalled.recallHandle);
    await sender.send(message("yes", { delay: 6000 }));
    assert.deepEqual(texts(await receive(consumer, 1)), ["yes"]);
    assert(Date.now() - start >= 5000);
  },
  async transaction() {
    const [consumer, sender] = [await simpleConsumer(), await producer({ check: async () => COMMIT })];
    const decided = sender.beginTransaction();
    await sender.send(message("checked"), sender.beginTransaction());
    await sender.send(message("committed"), decided);
    await decided.commit();
    assert.deepEqual(texts(await receive(consumer, 2)).sort(), ["checked", "committed"]);
  },
  async compressed() {
    assert.deepEqual(texts(await receive(await simpleConsumer(), 1)), ["x".repeat(10240)]);
  },
};

scenarios[scenario]().then(() => process.exit(0));
