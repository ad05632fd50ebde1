//! Takes a delayed message back before it is delivered.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use super::Producer;
use crate::client::request::Request;
use crate::client::{Error, ErrorKind};
use crate::protocol::RequestCode;

impl Producer {
    /// Cancels a delayed message by its [`recall_handle`](super::Receipt::recall_handle). Any
    /// producer can, until the message is due. Apache's broker needs `recallMessageEnable`.
    pub async fn recall(&self, handle: &str) -> Result<(), Error> {
        let text = BASE64_URL_SAFE.decode(handle).ok().and_then(|it| String::from_utf8(it).ok());
        let parts = Vec::from_iter(text.iter().flat_map(|text| text.split(' ')));
        let ["v1", topic, broker, ..] = parts[..] else {
            return Err(Error::invalid(format_args!("{handle:?} is not a recall handle")));
        };
        let route = self.0.settings.client.route(topic).await?;
        let master = route.brokers.iter().find(|it| *it.name == *broker).and_then(|it| it.master());
        let master = master.ok_or_else(|| {
            Error::new(
                ErrorKind::NoRoute,
                format_args!("{broker} has no master with the topic {topic}"),
            )
        })?;
        let request = Request::new(RequestCode::RECALL)
            .field("producerGroup", &self.0.group)
            .field("topic", topic)
            .field("bname", broker)
            .field("recallHandle", handle);
        self.0.pool.call(master, &request).await?.ok().map(drop)
    }
}
