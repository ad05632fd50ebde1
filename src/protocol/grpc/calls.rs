//! The request and the reply of each method.

use super::enums::*;
use super::types::*;

/// What all replies have in common.
pub trait Response: prost::Message + Default {
    fn status(&self) -> Option<&Status>;
}

/// Declares replies, whose field 1 is always their status.
macro_rules! responses {
    ($($(#[$doc:meta])* $name:ident { $($fields:tt)* })*) => {$(
        messages! { $(#[$doc])* $name { 1 status: Option<Status> = (message, optional), $($fields)* } }

        impl Response for $name {
            fn status(&self) -> Option<&Status> {
                self.status.as_ref()
            }
        }
    )*};
}

messages! {
    QueryRouteRequest {
        1 topic: Option<Resource> = (message, optional),
        2 endpoints: Option<Endpoints> = (message, optional),
    }
    HeartbeatRequest {
        1 group: Option<Resource> = (message, optional),
        2 client_type: i32 = (enumeration = "ClientType"),
    }
    SendMessageRequest {
        1 messages: Vec<Message> = (message, repeated),
    }
    QueryAssignmentRequest {
        1 topic: Option<Resource> = (message, optional),
        2 group: Option<Resource> = (message, optional),
        3 endpoints: Option<Endpoints> = (message, optional),
    }
    ReceiveMessageRequest {
        1 group: Option<Resource> = (message, optional),
        2 message_queue: Option<MessageQueue> = (message, optional),
        3 filter_expression: Option<FilterExpression> = (message, optional),
        4 batch_size: i32 = (int32),
        5 invisible_duration: Option<Time> = (message, optional),
        6 auto_renew: bool = (bool),
        7 long_polling_timeout: Option<Time> = (message, optional),
        8 attempt_id: Option<String> = (string, optional),
    }
    AckMessageRequest {
        1 group: Option<Resource> = (message, optional),
        2 topic: Option<Resource> = (message, optional),
        3 entries: Vec<AckMessageEntry> = (message, repeated),
    }
    AckMessageEntry {
        1 message_id: String = (string),
        2 receipt_handle: String = (string),
    }
    ChangeInvisibleDurationRequest {
        1 group: Option<Resource> = (message, optional),
        2 topic: Option<Resource> = (message, optional),
        3 receipt_handle: String = (string),
        4 invisible_duration: Option<Time> = (message, optional),
        5 message_id: String = (string),
        7 suspend: Option<bool> = (bool, optional),
    }
    ForwardMessageToDeadLetterQueueRequest {
        1 group: Option<Resource> = (message, optional),
        2 topic: Option<Resource> = (message, optional),
        3 receipt_handle: String = (string),
        4 message_id: String = (string),
    }
    EndTransactionRequest {
        1 topic: Option<Resource> = (message, optional),
        2 message_id: String = (string),
        3 transaction_id: String = (string),
        4 resolution: i32 = (enumeration = "TransactionResolution"),
    }
    RecallMessageRequest {
        1 topic: Option<Resource> = (message, optional),
        2 recall_handle: String = (string),
    }
    NotifyClientTerminationRequest {
        1 group: Option<Resource> = (message, optional),
    }
}

responses! {
    /// The reply of a method that returns nothing, and any method's refusal.
    StatusResponse {}
    QueryRouteResponse {
        2 message_queues: Vec<MessageQueue> = (message, repeated),
    }
    SendMessageResponse {
        2 entries: Vec<SendResultEntry> = (message, repeated),
    }
    QueryAssignmentResponse {
        2 assignments: Vec<Assignment> = (message, repeated),
    }
    /// Each reply of the stream has one of the three fields.
    ReceiveMessageResponse {
        2 message: Option<Message> = (message, optional),
        3 delivery_timestamp: Option<Time> = (message, optional),
    }
    AckMessageResponse {
        2 entries: Vec<AckMessageResultEntry> = (message, repeated),
    }
    ChangeInvisibleDurationResponse {
        2 receipt_handle: String = (string),
    }
    RecallMessageResponse {
        2 message_id: String = (string),
    }
    /// What either side writes to a Telemetry stream. It has one field beside its status.
    TelemetryCommand {
        2 settings: Option<Settings> = (message, optional),
        3 thread_stack_trace: Option<ThreadStackTrace> = (message, optional),
        4 verify_message_result: Option<Nonce> = (message, optional),
        5 recover_orphaned_transaction: Option<OrphanedTransaction> = (message, optional),
        6 print_thread_stack_trace: Option<Nonce> = (message, optional),
        7 verify_message: Option<VerifyMessage> = (message, optional),
    }
}

messages! {
    SendResultEntry {
        1 status: Option<Status> = (message, optional),
        2 message_id: String = (string),
        3 transaction_id: String = (string),
        4 offset: i64 = (int64),
        5 recall_handle: String = (string),
    }
    Assignment {
        1 message_queue: Option<MessageQueue> = (message, optional),
    }
    AckMessageResultEntry {
        1 message_id: String = (string),
        2 receipt_handle: String = (string),
        3 status: Option<Status> = (message, optional),
    }
    /// Pairs a client's answer with the broker's question.
    Nonce {
        1 nonce: String = (string),
    }
    ThreadStackTrace {
        1 nonce: String = (string),
        2 thread_stack_trace: Option<String> = (string, optional),
    }
    OrphanedTransaction {
        1 message: Option<Message> = (message, optional),
        2 transaction_id: String = (string),
    }
    VerifyMessage {
        1 nonce: String = (string),
        2 message: Option<Message> = (message, optional),
    }
}

impl From<Status> for StatusResponse {
    fn from(status: Status) -> Self {
        Self { status: Some(status) }
    }
}
