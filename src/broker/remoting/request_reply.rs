//! Request-reply: passes a responder's message on to the producer that waits for it, and stores it.

use super::calls::Calls;
use super::response::{Response, Served};
use super::send_request;
use crate::broker::Config;
use crate::broker::api::Peer;
use crate::broker::features::deferred::DeferredCommand;
use crate::broker::features::send::own_properties;
use crate::broker::services::catalog::CatalogService;
use crate::broker::services::deferred::DeferredService;
use crate::broker::services::membership::MembershipService;
use crate::message::record::{Draft, offset_id};
use crate::message::{Timestamp, names, properties};
use crate::protocol::{Command, Refusal, RequestCode};
use crate::store::deferred::EncodedMessage;

pub async fn pass_on(
    config: &Config,
    catalog: &CatalogService,
    membership: &MembershipService,
    deferred: &DeferredService,
    calls: &Calls,
    peer: &Peer,
    request: &Command<'_>,
) -> Served {
    let send = send_request::send(request)?;
    send.check_body(config.max_body_bytes)?;
    let topic = catalog.topic(names::topic(send.topic)?)?;
    send.check_topic(&topic)?;
    let queue =
        u32::try_from(send.queue).ok().filter(|queue| *queue < topic.write_queues).unwrap_or(0);
    let now = Timestamp::now().to_string();
    let added = [&own_properties(&config.cluster)[..], &[("PUSH_REPLY_TIME", &now)]].concat();
    let text = properties::amended(send.properties, &added);
    let (born_host, store_host) = (peer.address.into(), config.advertise.into());
    let draft =
        Draft { properties: [&text, &[]], ..send.draft(&topic, queue, &born_host, &store_host) };
    draft.check()?;
    let encoded = EncodedMessage::of(topic.id, &draft, Timestamp::now());

    let property = |name| String::from_utf8_lossy(properties::get(&text, name).unwrap_or_default());
    let id = property("REPLY_TO_CLIENT");
    let requester = membership.producers().with_client_id(&id);
    let failed = |why: &str| Refusal::failed(format_args!("the reply did not reach {id:?}: {why}"));
    let requester = requester.ok_or_else(|| failed("no such producer is connected"))?;
    let passed = calls.call(requester, RequestCode::PUSH_REPLY, |frame| {
        let group = request.field("a").or(request.field("producerGroup")).unwrap_or(b"-");
        frame
            .text("producerGroup", &String::from_utf8_lossy(group))
            .text("topic", &topic.name)
            .text("defaultTopic", names::TEMPLATE_TOPIC)
            .int("defaultTopicQueueNums", topic.write_queues)
            .int("queueId", queue)
            .int("sysFlag", draft.sys_flag)
            .int("bornTimestamp", send.born_at)
            .int("flag", send.flag)
            .text("properties", &String::from_utf8_lossy(&text))
            .int("reconsumeTimes", send.reconsume_times)
            .text("unitMode", "false")
            .text("bornHost", &peer.address.to_string())
            .text("storeHost", &config.advertise.to_string())
            .text("storeTimestamp", &now)
            .finish(send.body);
    });
    passed.await.map_err(|refusal| failed(&refusal.remark))?;

    let placed = deferred.submit(DeferredCommand::Store { encoded, due: None }).await?;
    Ok(Response::default()
        .field("msgId", offset_id(&store_host, placed.log_offset))
        .field("queueId", queue)
        .field("queueOffset", placed.queue_offset))
}
