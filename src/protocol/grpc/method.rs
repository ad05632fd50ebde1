//! The methods that clients call, and the headers that they send.

macro_rules! methods {
    ($($name:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Method {
            $($name,)*
        }

        impl Method {
            pub fn path(self) -> &'static str {
                match self {
                    $(Self::$name => concat!("/apache.rocketmq.v2.MessagingService/", stringify!($name)),)*
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            pub fn of(path: &str) -> Option<Self> {
                [$(Self::$name,)*].into_iter().find(|method| method.path() == path)
            }
        }
    };
}

methods! {
    SendMessage AckMessage ReceiveMessage ChangeInvisibleDuration ForwardMessageToDeadLetterQueue
    EndTransaction RecallMessage QueryRoute QueryAssignment Heartbeat NotifyClientTermination
    Telemetry SyncLiteSubscription
}

pub mod header {
    use http::HeaderName;

    pub static CLIENT_ID: HeaderName = HeaderName::from_static("x-mq-client-id");
    pub static LANGUAGE: HeaderName = HeaderName::from_static("x-mq-language");
    pub static CLIENT_VERSION: HeaderName = HeaderName::from_static("x-mq-client-version");
    /// The text that `authorization` signs.
    pub static DATE_TIME: HeaderName = HeaderName::from_static("x-mq-date-time");
    pub static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
    pub static STATUS: HeaderName = HeaderName::from_static("grpc-status");
    pub static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
    /// RingMQ's own: another broker has passed the call on.
    pub static FORWARDED: HeaderName = HeaderName::from_static("x-ringmq-forwarded");
}
