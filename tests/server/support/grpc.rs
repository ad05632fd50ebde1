//! A gRPC client that makes raw calls, and the usual requests. Its connection runs only while the
//! test awaits something.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName};
use prost::Message as _;
use ringmq::protocol::grpc::*;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{PATIENCE, Server, assert_mentions};

/// The flags for a listener on a free port.
pub const GRPC: &str = "--grpc-listen 127.0.0.1:0";

impl Server {
    pub fn grpc_address(&self) -> SocketAddr {
        let log = self.process.log();
        log.split_once("gRPC on ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
    }

    /// A new client, on a connection of its own.
    pub async fn grpc(&self) -> Grpc {
        Grpc::over(TcpStream::connect(self.grpc_address()).await.unwrap()).await
    }
}

#[derive(Clone)]
pub struct Grpc {
    pub channel: Channel,
    pub headers: HeaderMap,
}

/// A message that has been received.
#[derive(Clone, Debug)]
pub struct Got {
    pub group: String,
    pub topic: String,
    pub system: SystemProperties,
    pub properties: Vec<Property>,
    pub body: Bytes,
}

pub struct Telemetry {
    _requests: SendStream<Bytes>,
    replies: RecvStream,
    buffer: Vec<u8>,
}

pub fn seconds(count: u64) -> Option<Time> {
    Some(Duration::from_secs(count).into())
}

pub fn message(topic: &str, body: impl Into<Vec<u8>>) -> Message {
    message_with(topic, body, |_| {})
}

pub fn message_with(
    topic: &str,
    body: impl Into<Vec<u8>>,
    edit: impl FnOnce(&mut SystemProperties),
) -> Message {
    let mut system = SystemProperties {
        message_id: format!("{:032X}", fastrand::u128(..)),
        ..Default::default()
    };
    edit(&mut system);
    Message {
        topic: Some(topic.into()),
        system_properties: Some(system),
        body: body.into().into(),
        user_properties: Vec::new(),
    }
}

pub fn in_group(topic: &str, body: &str, group: &str) -> Message {
    message_with(topic, body, |it| it.message_group = Some(group.into()))
}

/// A simple consumer's receive, which waits for 20 s, and hides its messages for an hour.
pub fn receive(group: &str, topic: &str) -> ReceiveMessageRequest {
    ReceiveMessageRequest {
        group: Some(group.into()),
        message_queue: Some(MessageQueue { topic: Some(topic.into()), ..Default::default() }),
        batch_size: 32,
        invisible_duration: seconds(3600),
        long_polling_timeout: seconds(20),
        ..Default::default()
    }
}

/// A push consumer's receive.
pub fn leasing(group: &str, topic: &str, attempt: &str) -> ReceiveMessageRequest {
    let attempt_id = Some(attempt.into());
    ReceiveMessageRequest {
        auto_renew: true,
        invisible_duration: None,
        attempt_id,
        ..receive(group, topic)
    }
}

pub fn producer_settings(topic: &str) -> Settings {
    let publishing = Some(Publishing { topics: vec![topic.into()], ..Default::default() });
    Settings { client_type: Some(ClientType::Producer.into()), publishing, ..Default::default() }
}

pub fn consumer_settings(group: &str, topic: &str) -> Settings {
    let subscriptions = vec![SubscriptionEntry { topic: Some(topic.into()), expression: None }];
    let subscription =
        Some(Subscription { group: Some(group.into()), subscriptions, ..Default::default() });
    Settings {
        client_type: Some(ClientType::PushConsumer.into()),
        subscription,
        ..Default::default()
    }
}

/// Each body, with its attempt.
pub fn deliveries(all: &[Got]) -> Vec<String> {
    all.iter().map(|it| format!("{} {}", it.text(), it.system.delivery_attempt())).collect()
}

#[track_caller]
pub fn expect(status: Option<&Status>, code: i32, cause: &str) {
    let status = status.unwrap();
    assert_eq!(status.code, code, "{status:?}");
    assert_mentions(&status.message, &[cause]);
}

impl Got {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    fn names(&self) -> (Option<Resource>, Option<Resource>, String) {
        (
            Some((*self.group).into()),
            Some((*self.topic).into()),
            self.system.receipt_handle().into(),
        )
    }

    pub fn ack(&self) -> AckMessageRequest {
        let (group, topic, receipt_handle) = self.names();
        let entries =
            vec![AckMessageEntry { message_id: self.system.message_id.clone(), receipt_handle }];
        AckMessageRequest { group, topic, entries }
    }

    pub fn change(&self, millis: u64) -> ChangeInvisibleDurationRequest {
        let ((group, topic, receipt_handle), time) = (self.names(), Duration::from_millis(millis));
        ChangeInvisibleDurationRequest {
            group,
            topic,
            receipt_handle,
            invisible_duration: Some(time.into()),
            ..Default::default()
        }
    }

    pub fn give_up(&self) -> ForwardMessageToDeadLetterQueueRequest {
        let (group, topic, receipt_handle) = self.names();
        ForwardMessageToDeadLetterQueueRequest {
            group,
            topic,
            receipt_handle,
            message_id: String::new(),
        }
    }
}

impl Grpc {
    pub async fn over(
        stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let client = Self {
            channel: Channel::over(stream, "localhost").await.unwrap(),
            headers: HeaderMap::new(),
        };
        client.with("x-mq-client-id", &format!("client-{}", fastrand::u64(..)))
    }

    /// The same connection, with another header.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut other = self.clone();
        other.headers.insert(HeaderName::from_static(name), value.parse().unwrap());
        other
    }

    /// Sends a request, and leaves its replies for later. Dropping them cancels the call.
    pub async fn begin(&self, method: Method, request: &impl prost::Message) -> Replies {
        let (mut stream, replies) = self.channel.open(method, self.headers.clone()).await.unwrap();
        stream.send_data(framing::framed(request).into(), true).unwrap();
        replies
    }

    pub async fn call<R: Response>(&self, method: Method, request: &impl prost::Message) -> R {
        let frames = timeout(PATIENCE, self.begin(method, request).await.read_to_end()).await;
        decode_reply(&frames.unwrap().unwrap()).unwrap()
    }

    pub async fn status(&self, method: Method, request: &impl prost::Message) -> Status {
        self.call::<StatusResponse>(method, request).await.status.unwrap()
    }

    pub async fn ok<R: Response>(&self, method: Method, request: &impl prost::Message) -> R {
        let reply: R = self.call(method, request).await;
        expect(reply.status(), 20000, "");
        reply
    }

    pub async fn refused(
        &self,
        method: Method,
        request: &impl prost::Message,
        code: i32,
        cause: &str,
    ) {
        expect(Some(&self.status(method, request).await), code, cause);
    }

    /// Returns once the broker has read all earlier calls of the connection.
    pub async fn round_trip(&self) {
        self.status(Method::QueryRoute, &QueryRouteRequest::default()).await;
    }

    pub async fn send_all(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Vec<SendResultEntry> {
        let request = SendMessageRequest { messages: messages.into_iter().collect() };
        self.ok::<SendMessageResponse>(Method::SendMessage, &request).await.entries
    }

    pub async fn send(&self, message: Message) -> SendResultEntry {
        self.send_all([message]).await.remove(0)
    }

    pub async fn route(&self, topic: &str) -> Vec<MessageQueue> {
        let request = QueryRouteRequest { topic: Some(topic.into()), endpoints: None };
        self.ok::<QueryRouteResponse>(Method::QueryRoute, &request).await.message_queues
    }

    pub async fn receive(&self, request: &ReceiveMessageRequest) -> Vec<Got> {
        received(request, self.begin(Method::ReceiveMessage, request).await).await
    }

    /// Receives until so many messages have come.
    pub async fn receive_exactly(&self, request: &ReceiveMessageRequest, count: usize) -> Vec<Got> {
        let mut all = Vec::new();
        while all.len() < count {
            let more = self.receive(request).await;
            assert!(!more.is_empty(), "only {} of {count} have come", all.len());
            all.extend(more);
        }
        assert_eq!(all.len(), count, "{:?}", deliveries(&all));
        all
    }

    pub async fn receive_one(&self, request: &ReceiveMessageRequest) -> Got {
        self.receive_exactly(request, 1).await.remove(0)
    }

    pub async fn ack(&self, got: &Got) {
        self.ok::<AckMessageResponse>(Method::AckMessage, &got.ack()).await;
    }

    /// Returns the message with its new handle.
    pub async fn change(&self, got: &Got, millis: u64) -> Got {
        let reply: ChangeInvisibleDurationResponse =
            self.ok(Method::ChangeInvisibleDuration, &got.change(millis)).await;
        let mut changed = got.clone();
        changed.system.receipt_handle = Some(reply.receipt_handle);
        changed
    }

    /// Opens a stream with these Settings. The result is those that come back, or why it has ended.
    pub async fn telemetry(&self, settings: Settings) -> (Telemetry, Result<Settings, String>) {
        let (mut requests, replies) =
            self.channel.open(Method::Telemetry, self.headers.clone()).await.unwrap();
        _ = requests.send_data(
            framing::framed(&TelemetryCommand { settings: Some(settings), ..Default::default() })
                .into(),
            false,
        );
        let (head, replies) = replies.0.await.unwrap().into_parts();
        let mut stream = Telemetry { _requests: requests, replies, buffer: Vec::new() };
        let outcome = match stream.next().await {
            Some(command) => Ok(command.settings.unwrap()),
            None => Err(format!(
                "{:?}",
                stream.replies.trailers().await.unwrap().unwrap_or(head.headers)
            )),
        };
        (stream, outcome)
    }
}

/// The messages among the replies to `request`.
pub async fn received(request: &ReceiveMessageRequest, replies: Replies) -> Vec<Got> {
    let frames = timeout(PATIENCE, replies.read_to_end()).await.unwrap().unwrap();
    let all = Vec::from_iter(
        framing::messages(&frames).map(|it| ReceiveMessageResponse::decode(it).unwrap()),
    );
    expect(all[0].status(), if all.len() > 2 { 20000 } else { 40401 }, "");
    assert!(all.last().unwrap().delivery_timestamp.is_some());
    let got = all.into_iter().filter_map(|it| it.message).map(|it| Got {
        group: request.group.clone().unwrap().name,
        topic: it.topic.unwrap().name,
        system: it.system_properties.unwrap(),
        properties: it.user_properties,
        body: it.body,
    });
    got.collect()
}

impl Telemetry {
    pub async fn next(&mut self) -> Option<TelemetryCommand> {
        while framing::messages(&self.buffer).next().is_none() {
            self.buffer.extend(timeout(PATIENCE, self.replies.data()).await.unwrap()?.unwrap());
        }
        let rest = self.buffer.split_off(framing::length(&self.buffer).unwrap());
        decode_reply(&std::mem::replace(&mut self.buffer, rest)).ok()
    }
}
