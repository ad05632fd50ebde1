//! Who sends to a topic. Brokers know producers only by their group, so the latest messages tell.

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::node::Member;
use super::paging::Brief;
use crate::message::Timestamp;
use crate::message::names::INNER_PRODUCER_GROUP;

#[derive(Debug, Default)]
pub(crate) struct Sender {
    pub messages: u64,
    pub last_stored_at: Timestamp,
    /// Its producer groups, if it is connected and the broker tells.
    pub groups: Vec<String>,
    pub client: Option<Member>,
}

impl Cluster {
    /// The senders of `messages`, by the broker's name and the address that they sent from.
    pub(crate) async fn senders(&self, messages: &[Brief]) -> BTreeMap<(String, String), Sender> {
        let mut senders = BTreeMap::<_, Sender>::new();
        for Brief { queue, producer, place, .. } in messages {
            let sender = senders.entry((queue.broker().to_owned(), producer.clone())).or_default();
            sender.messages += 1;
            sender.last_stored_at = sender.last_stored_at.max(place.stored_at);
        }
        for node in self.readers().0 {
            if senders.keys().all(|(broker, _)| *broker != node.name) {
                continue;
            }
            // Only an administrator may know, and Apache's 4.9 does not tell.
            for (group, clients) in node.optional().producers().await.unwrap_or_default() {
                for client in clients {
                    let key = (node.name.clone(), client.client_addr.clone());
                    if let Some(sender) = senders.get_mut(&key) {
                        sender
                            .groups
                            .extend((group != INNER_PRODUCER_GROUP).then(|| group.clone()));
                        sender.client = Some(client);
                    }
                }
            }
        }
        senders
    }
}
