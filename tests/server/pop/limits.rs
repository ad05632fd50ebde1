//! The limit on messages in flight.

use super::*;

#[test]
fn past_its_limit_a_group_gets_no_new_messages_and_is_told_why_while_others_go_on() {
    // An eighth of the memory, at 32 bytes a message, of which one queue gets half.
    const LIMIT: usize = (64 << 20) / 8 / 32 / 2;
    let (_server, mut client) = Server::with_topic("--memory 64MiB", 1);
    let batch = send_batch("T", 0, &vec![batch_entry(0, b"m", &[]); 1000]);
    (0..LIMIT / 1000 + 2).for_each(|_| _ = client.ok(batch.clone()));
    let first = client.take(pop("G", "T"));
    let mut count = first.len();
    let refusal = loop {
        match client.call(pop("G", "T").parking()) {
            reply if reply.head.code == 0 => {
                count += reply.fields["msgOffsetInfo"].split(',').count()
            }
            reply => break reply.expect(1).remark,
        }
    };
    assert_eq!(count, LIMIT);
    assert!(refusal.contains("unacknowledged") && refusal.contains("--memory"), "{refusal}");
    assert_eq!(client.take(pop("H", "T")).len(), 32);

    client.ok(first[0].extend(0));
    eventually("a message returns at the limit", || client.call(pop("G", "T")).head.code == 0);
    client.ok(batch_ack(&first));
    assert_eq!(client.take(pop("G", "T"))[0].record.queue_offset, LIMIT as u64);

    // Each of these takes half of what is left, until nothing is.
    for hoarder in 0..20 {
        while client.call(pop(&format!("hoarder-{hoarder}"), "T")).head.code == 0 {}
    }
    assert_eq!(client.take(pop("Newcomer", "T")).len(), 8);
}
