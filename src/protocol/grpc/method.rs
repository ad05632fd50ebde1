//! The methods that clients call.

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
                match path.strip_prefix("/apache.rocketmq.v2.MessagingService/")? {
                    $(stringify!($name) => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

methods! {
    SendMessage AckMessage ReceiveMessage ChangeInvisibleDuration ForwardMessageToDeadLetterQueue
    EndTransaction RecallMessage QueryRoute QueryAssignment Heartbeat NotifyClientTermination
    Telemetry SyncLiteSubscription
}
