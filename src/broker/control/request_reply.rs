//! Request-reply: passes a responder's message on to the producer that waits for it, and stores it.

use super::Control;
use crate::broker::caller::{Answer, Peer};
use crate::broker::holding::Errand;
use crate::broker::send::own_properties;
use crate::broker::wire;
use crate::message::record::Draft;
use crate::message::{Timestamp, ids, names, properties};
use crate::protocol::{Command, Refusal, RequestCode, Status};
use crate::store::held::Parcel;

impl Control {
    pub(super) async fn pass_reply_on(
        &self,
        peer: &Peer,
        command: &Command<'_>,
    ) -> Result<Answer, Refusal> {
        let send = wire::send_request(command)?;
        send.check_body(self.config.max_body_bytes)?;
        let topic = self.topic(names::topic(send.topic)?)?;
        send.check_topic(&topic)?;
        let queue =
            u32::try_from(send.queue).ok().filter(|queue| *queue < topic.write_queues).unwrap_or(0);
        let now = Timestamp::now().to_string();
        let added = [&own_properties(&self.config)[..], &[("PUSH_REPLY_TIME", &now)]].concat();
        let text = properties::amended(send.properties, &added);
        let (born_host, store_host) = (peer.address.into(), self.config.advertise.into());
        let draft = Draft {
            properties: [&text, &[]],
            ..send.draft(&topic, queue, &born_host, &store_host)
        };
        draft.check()?;
        let parcel = Parcel::of(topic.id, &draft, Timestamp::now());

        let property =
            |name| String::from_utf8_lossy(properties::get(&text, name).unwrap_or_default());
        let id = property("REPLY_TO_CLIENT");
        let requester = self.exchange.producers().with_client_id(&id);
        let failed = |why: &str| {
            Refusal::new(
                Status::SYSTEM_ERROR,
                format_args!("the reply did not reach {id:?}: {why}"),
            )
        };
        let requester = requester.ok_or_else(|| failed("no such producer is connected"))?;
        let passed = self.calls.call(&self.exchange, requester, RequestCode::PUSH_REPLY, |frame| {
            let group = command.field("a").or(command.field("producerGroup")).unwrap_or(b"-");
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
                .text("storeHost", &self.config.advertise.to_string())
                .text("storeTimestamp", &now)
                .finish(send.body);
        });
        passed.await.map_err(|refusal| failed(&refusal.remark))?;

        let placed = self.errand(Errand::Store { parcel, due: None }).await?;
        let fields = vec![
            ("msgId", ids::offset_id(&store_host, placed.log_offset)),
            ("queueId", queue.to_string()),
            ("queueOffset", placed.queue_offset.to_string()),
        ];
        Ok(Answer::Fields(fields, Vec::new()))
    }
}
