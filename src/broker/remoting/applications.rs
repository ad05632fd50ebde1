//! The requests of producers and consumers that are off the hot path.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;

use super::calls::Calls;
use super::fairness::{Fairness, Turns, Weight};
use super::response::{Response, Served};
use super::{assignment, deferred, lookups, request_reply};
use crate::broker::Config;
use crate::broker::api::{
    Error, LockCommand, Membership, Peer, PeerId, QueueName, SendBack, Software, Subscribe,
};
use crate::broker::features::filter::Filter;
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::deferred::DeferredService;
use crate::broker::services::locks::LockService;
use crate::broker::services::lookups::LookupService;
use crate::broker::services::membership::MembershipService;
use crate::broker::services::routes::RouteService;
use crate::message::{LogOffset, names};
use crate::protocol::bodies::{
    ConsumerData, Heartbeat, LockRequest, MessageQueue, SubscriptionCheck,
};
use crate::protocol::{Command, Refusal, RequestCode as Code};

pub struct Applications {
    pub config: Arc<Config>,
    pub catalog: Rc<CatalogService>,
    pub membership: Rc<MembershipService>,
    pub locks: Rc<LockService>,
    pub lookups: Rc<LookupService>,
    pub deferred: Rc<DeferredService>,
    pub routes: RouteService,
    pub calls: Rc<Calls>,
    pub fairness: Fairness,
}

impl Applications {
    /// `None` for a request that is not an application's. All that concerns members and locks
    /// happens before the first wait, and so in the order in which the requests arrived.
    pub(super) async fn serve(
        &self,
        peer: &Arc<Peer>,
        turns: &Turns,
        request: &Command<'_>,
    ) -> Result<Option<Response>, Refusal> {
        let Self { config, catalog, membership, lookups, deferred, calls, .. } = self;
        let sender = || config.security.sender(request);
        Ok(Some(match request.code() {
            Code::HEARTBEAT => self.heartbeat(peer, turns, request).await?,
            Code::UNREGISTER_CLIENT => unregister(membership, peer.id, request)?,
            Code::LIST_MEMBERS => list_members(membership, request.text("consumerGroup")?)?,
            Code::ASSIGNMENT => {
                Box::pin(assignment::query(config, catalog, membership, &self.routes, request))
                    .await?
            }
            Code::LOCK_QUEUES => {
                self.locks.check_grants_locks()?;
                let locked = Box::pin(self.locks.lock(peer, lock_command(request)?)).await?;
                let locked = locked.into_iter();
                let locked = locked.map(|QueueName { broker, topic, queue }| MessageQueue {
                    broker_name: broker,
                    queue_id: queue,
                    topic,
                });
                Response::json(json!({ "lockOKMQSet": Vec::from_iter(locked) }))
            }
            Code::UNLOCK_QUEUES => {
                Box::pin(self.locks.unlock(lock_command(request)?)).await;
                Response::default()
            }
            Code::CHECK_SUBSCRIPTION => {
                let sent =
                    request.json_body::<SubscriptionCheck>("a subscription")?.subscription_data;
                Filter::parse(&sent.expression_type, &sent.sub_string, &peer.budget.requests)?;
                Response::default()
            }
            Code::VIEW_MESSAGE => lookups::view(lookups, peer, sender()?, request).await?,
            Code::QUERY_MESSAGE => lookups::query(lookups, catalog, peer, request).await?,
            Code::SEND_BACK => {
                let command = SendBack {
                    group: names::group(request.bytes("group")?)?,
                    offset: LogOffset(request.int("offset")?),
                    level: request.int_or("delayLevel", 0)?,
                    max_retries: request.optional_int("maxReconsumeTimes")?,
                    is_always_kept: false,
                    by: sender()?,
                };
                deferred.send_back(command, catalog, lookups).await?;
                Response::default()
            }
            Code::END_TRANSACTION => {
                deferred::end_transaction(deferred, sender()?, request).await?
            }
            Code::RECALL => {
                catalog.topic(request.text("topic")?)?;
                deferred::recall(deferred, &config.name, sender()?, request).await?
            }
            Code::SEND_REPLY | Code::SEND_REPLY_COMPACT => {
                request_reply::pass_on(config, catalog, membership, deferred, calls, peer, request)
                    .await?
            }
            _ => return Ok(None),
        }))
    }

    pub fn disconnected(&self, peer: PeerId) {
        self.calls.disconnected(peer);
        self.fairness.disconnected(peer);
        self.membership.disconnected(peer);
    }

    /// One client's groups share a heartbeat, so a bad one does not keep the others out.
    async fn heartbeat(&self, peer: &Arc<Peer>, turns: &Turns, request: &Command<'_>) -> Served {
        let version = request.head.version;
        peer.software.get_or_init(|| Software {
            language: request.language(),
            version,
            release: None,
        });
        let heartbeat: Heartbeat = request.json_body("a heartbeat")?;
        let client_id = names::client_id(&heartbeat.client_id)?;
        let (mut joined, mut result) = (Vec::new(), Ok(()));
        for data in &heartbeat.producer_data_set {
            result =
                result.and(self.membership.add_producer(peer, &data.group_name, Some(client_id)));
        }
        for membership in heartbeat.consumer_data_set.into_iter().map(membership) {
            let name = &membership.group;
            if let Err(error) = names::group(name.as_bytes()) {
                result = Err(error.into());
            } else if self.config.auto_create.groups || self.catalog.group(name).is_ok() {
                match self.membership.join(peer, client_id, &membership) {
                    Ok(()) => joined.push(membership.group),
                    Err(error) => result = Err(error),
                }
            }
        }
        for name in &joined {
            let _turn = turns.take(self.catalog.group(name).err().map(|_| Weight::Light)).await;
            self.catalog.ensure_consumer_group(name).await?;
        }
        if !joined.is_empty() {
            self.catalog.await_routes().await;
        }
        Ok(result.map(|()| Response::default())?)
    }
}

fn membership(data: ConsumerData) -> Membership {
    let subscriptions = data.subscription_data_set.into_iter().map(|sent| Subscribe {
        topic: sent.topic,
        kind: sent.expression_type,
        expression: sent.sub_string,
        version: sent.sub_version,
    });
    Membership {
        group: data.group_name,
        broadcasting: data.broadcasting,
        subscriptions: subscriptions.collect(),
        consume_type: data.consume_type,
        starting_point: data.consume_from_where,
    }
}

fn unregister(membership: &Rc<MembershipService>, peer: PeerId, request: &Command) -> Served {
    let client_id = request.text("clientID")?;
    if let Ok(group) = request.text("producerGroup") {
        membership.producers().leave(peer, group);
    }
    if let Ok(group) = request.text("consumerGroup") {
        membership.leave(peer, client_id, group);
    }
    Ok(Response::default())
}

fn list_members(membership: &MembershipService, group: &str) -> Served {
    let members = membership.members();
    let ids = members.client_ids(group);
    if ids.is_empty() {
        return Err(Error::failed(format_args!("group {group} has no members")).into());
    }
    Ok(Response::json(json!({ "consumerIdList": ids })))
}

fn lock_command(request: &Command) -> Result<LockCommand, Refusal> {
    let LockRequest { consumer_group, client_id, mq_set } = request.json_body("a lock request")?;
    let name = |it: MessageQueue| QueueName {
        broker: it.broker_name,
        topic: it.topic,
        queue: it.queue_id,
    };
    Ok(LockCommand {
        group: consumer_group,
        client_id,
        queues: mq_set.into_iter().map(name).collect(),
    })
}
