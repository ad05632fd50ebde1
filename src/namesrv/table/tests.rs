use super::shares::Queues;
use super::*;
use crate::protocol::bodies::{TopicConfig, TopicTable};

const SECOND: Duration = Duration::from_secs(1);

/// A 4.9-style process of cluster `C`, on a connection numbered after its id.
fn process<'a>(name: &'a str, id: i64, address: &'a str) -> Registrant<'a> {
    Registrant {
        cluster: "C",
        name,
        address,
        id,
        zone: None,
        replication_address: None,
        grpc_address: None,
        timeout: None,
        acting_master: None,
        is_controlled: false,
        listing: Listing::Unstated,
        connection: ConnectionId(id as u64),
    }
}

fn topics(counter: i64, queue_counts: &[(&str, i32)]) -> TopicTable {
    let config = |&(name, queues): &(&str, i32)| {
        (name.to_owned(), TopicConfig { write_queue_nums: queues, ..TopicConfig::default() })
    };
    TopicTable {
        data_version: DataVersion { counter, ..DataVersion::default() },
        topic_config_table: queue_counts.iter().map(config).collect(),
        ..TopicTable::default()
    }
}

/// A route as `broker/queues id=address ...`, with `;` between brokers.
fn route(table: &RouteTable, topic: &str) -> String {
    let describe = |(broker, share): (&Broker, &Share)| {
        let replicas = broker.replicas.iter().map(|(id, it)| format!(" {id}={}", it.address));
        format!("{}/{}{}", share.broker, share.queues.writable, replicas.collect::<String>())
    };
    table.route(topic).map_or("none".into(), |it| it.map(describe).collect::<Vec<_>>().join("; "))
}

#[test]
fn registrations_merge_and_overwrite_what_has_changed() {
    let mut table = RouteTable::default();
    for (address, announced, first, second) in [
        ("m", topics(1, &[("T", 4)]), "a/4 0=m", "none"),
        ("m", topics(1, &[("T", 8), ("U", 2)]), "a/8 0=m", "a/2 0=m"),
        ("m", topics(2, &[("T", 6)]), "a/6 0=m", "a/2 0=m"),
        ("moved", topics(2, &[("U", 3)]), "a/6 0=moved", "a/3 0=moved"),
    ] {
        table.register(process("a", 0, address), &announced, Instant::now()).unwrap();
        assert_eq!([route(&table, "T"), route(&table, "U")], [first, second]);
    }
}

#[test]
fn queues_outlive_the_master_and_leave_with_the_last_slave() {
    let (mut table, now) = (RouteTable::default(), Instant::now());
    table.register(process("b", 0, "other"), &topics(1, &[("T", 1)]), now).unwrap();
    table.register(process("a", 0, "m"), &topics(1, &[("T", 4), ("U", 4)]), now).unwrap();
    table.register(process("a", 1, "s"), &topics(7, &[("T", 9)]), now).unwrap();
    assert_eq!(route(&table, "T"), "a/4 0=m 1=s; b/1 0=other");
    table.unregister("a", "m");
    assert_eq!(route(&table, "T"), "a/4 1=s; b/1 0=other");
    assert!(table.broker("a").unwrap().master().is_none());
    table.unregister("a", "s");
    assert_eq!(route(&table, "T"), "b/1 0=other");
    assert_eq!(table.topics(None), ["T"]);
    assert_eq!(table.brokers().into_keys().collect::<Vec<_>>(), ["b"]);
}

#[test]
fn a_slave_announces_queues_only_if_it_may_and_has_the_lowest_id() {
    for (may_stand_in, other_id, expected) in
        [(false, 3, "none"), (true, 3, "a/4 2=s 3=x"), (true, 1, "none"), (true, 0, "none")]
    {
        let (mut table, now) = (RouteTable::default(), Instant::now());
        table.register(process("a", other_id, "x"), &topics(1, &[]), now).unwrap();
        let slave =
            Registrant { acting_master: may_stand_in.then_some(false), ..process("a", 2, "s") };
        table.register(slave, &topics(1, &[("T", 4)]), now).unwrap();
        assert_eq!(route(&table, "T"), expected, "{may_stand_in} beside id {other_id}");
    }
}

#[test]
fn a_promoted_slave_loses_its_old_id_and_displaces_the_master() {
    let (mut table, now) = (RouteTable::default(), Instant::now());
    table.register(process("a", 0, "m"), &topics(1, &[("T", 4)]), now).unwrap();
    table.register(process("a", 1, "s"), &topics(1, &[]), now).unwrap();
    let promoted = Registrant { connection: ConnectionId(1), ..process("a", 0, "s") };
    table.register(promoted, &topics(1, &[("T", 6)]), now).unwrap();
    table.unregister("a", "m");
    table.disconnect(ConnectionId(0), now);
    assert_eq!(route(&table, "T"), "a/6 0=s");
}

#[test]
fn a_route_goes_on_waiting_while_the_last_slave_reconnects_as_the_master() {
    let now = Instant::now();
    let controlled = |id, address| Registrant { is_controlled: true, ..process("a", id, address) };
    let without_nodes = || {
        let mut table = RouteTable::default();
        for (id, address) in [(0, "front"), (1, "s")] {
            table.register(controlled(id, address), &topics(1, &[("T", 4)]), now).unwrap();
        }
        (0..=1).for_each(|connection| table.disconnect(ConnectionId(connection), now));
        assert!(table.awaits_master("T", now));
        table
    };
    let mut table = without_nodes();
    table.register(controlled(0, "front"), &topics(1, &[("T", 4)]), now).unwrap();
    assert!(!table.awaits_master("T", now));
    assert_eq!(route(&table, "T"), "a/4 0=front");

    let mut table = without_nodes();
    assert!(table.renew("a", "s", now + SECOND).is_none());
    table.expire(now + 3 * SECOND);
    assert_eq!(route(&table, "T"), "none");
}

#[test]
fn only_the_connection_of_the_latest_registration_counts() {
    let mut table = RouteTable::default();
    for connection in [1, 2].map(ConnectionId) {
        let master = Registrant { connection, ..process("a", 0, "m") };
        table.register(master, &topics(1, &[("T", 4)]), Instant::now()).unwrap();
    }
    table.disconnect(ConnectionId(1), Instant::now());
    assert_eq!(route(&table, "T"), "a/4 0=m");
    table.disconnect(ConnectionId(2), Instant::now());
    assert_eq!(route(&table, "T"), "none");
}

#[test]
fn silence_past_the_timeout_removes_a_broker() {
    for (timeout, renewed_at, checked_at, alive) in [
        (None, 0, 120, true),
        (None, 0, 121, false),
        (None, 100, 220, true),
        (None, 100, 221, false),
        (Some(10 * SECOND), 0, 11, false),
        (Some(Duration::MAX), 0, 1_000_000, true),
    ] {
        let (mut table, start) = (RouteTable::default(), Instant::now());
        let master = Registrant { timeout, ..process("a", 0, "m") };
        table.register(master, &topics(1, &[("T", 4)]), start).unwrap();
        assert!(table.renew("a", "m", start + renewed_at * SECOND).is_some());
        assert!(table.renew("a", "stranger", start + checked_at * SECOND).is_none());
        table.expire(start + checked_at * SECOND);
        assert_eq!(table.route("T").is_some(), alive, "{timeout:?} {renewed_at} {checked_at}");
    }
}

#[test]
fn deletion_can_be_limited_to_a_cluster_and_a_registration_undoes_it() {
    let (mut table, now) = (RouteTable::default(), Instant::now());
    let announced = topics(1, &[("T", 4), ("U", 4)]);
    table.register(process("a", 0, "m"), &announced, now).unwrap();
    table.register(Registrant { cluster: "D", ..process("b", 0, "n") }, &announced, now).unwrap();
    table.delete_topic("T", Some("D"));
    assert_eq!(route(&table, "T"), "a/4 0=m");
    assert_eq!([table.topics(Some("C")), table.topics(Some("D"))], [&["T", "U"][..], &["U"]]);
    table.delete_topic("U", None);
    assert_eq!(table.topics(None), ["T"]);
    table.register(process("a", 0, "m"), &announced, now).unwrap();
    assert_eq!(route(&table, "U"), "a/4 0=m");
}

#[test]
fn a_thousand_brokers_with_a_hundred_thousand_topics_come_and_go() {
    let (mut table, start) = (RouteTable::default(), Instant::now());
    for broker in 0..1000 {
        let names: Vec<_> = (0..100).map(|topic| format!("T{broker}-{topic}")).collect();
        let queue_counts: Vec<_> = names.iter().map(|name| (name.as_str(), 4)).collect();
        table
            .register(process(&format!("b{broker}"), 0, "m"), &topics(1, &queue_counts), start)
            .unwrap();
    }
    assert_eq!(table.topics(None).len(), 100_000);
    assert_eq!(route(&table, "T765-43"), "b765/4 0=m");
    table.expire(start + 121 * SECOND);
    assert!(table.topics.is_empty() && table.brokers.is_empty() && table.bytes == 0);
}

#[test]
fn a_list_in_several_parts_removes_only_what_none_of_them_names() {
    let (mut table, now) = (RouteTable::default(), Instant::now());
    let part = |id, begins, ends| Registrant {
        listing: Listing::Stated { begins, ends },
        acting_master: Some(false),
        ..process("a", id, ["m", "s"][id as usize])
    };
    table.register(part(1, true, true), &topics(1, &[("T", 1), ("U", 1), ("V", 1)]), now).unwrap();
    table.register(part(1, true, true), &topics(2, &[("T", 1)]), now).unwrap();
    table.register(part(0, true, false), &topics(1, &[("T", 1)]), now).unwrap();
    assert_eq!(table.topics(None), ["T", "U", "V"]);
    assert!(!table.renew("a", "m", now).unwrap().is_complete);
    table.register(part(0, false, true), &topics(2, &[("V", 1)]), now).unwrap();
    table.register(part(0, false, false), &topics(3, &[("W", 1)]), now).unwrap();
    assert_eq!(table.topics(None), ["T", "V", "W"]);
    assert!(table.renew("a", "m", now).unwrap().is_complete);
}

#[test]
fn one_connection_fills_only_its_part_of_the_table() {
    let limits = Limits { table_bytes: 50_000, connection_bytes: 20_000, connection_processes: 2 };
    let (mut table, now) = (RouteTable { limits, ..RouteTable::default() }, Instant::now());
    let on = |connection, name| Registrant {
        connection: ConnectionId(connection),
        ..process(name, 0, "m")
    };
    let fill = |table: &mut RouteTable, registrant| {
        let mut add =
            |n| table.register(registrant, &topics(1, &[(&format!("T{n}"), 1)]), now).err();
        (0..1000).find_map(&mut add).unwrap()
    };
    assert!(fill(&mut table, on(1, "a")).contains("one connection"));
    assert!(fill(&mut table, on(1, "b")).contains("one connection"));
    assert!(table.put_shares("by-hand", &[("a", Queues::default())]).is_err());
    table.register(on(1, "a"), &topics(2, &[("T0", 8)]), now).unwrap();
    assert_eq!(route(&table, "T0"), "a/8 0=m");

    for name in ["c", "d", "c"] {
        table.register(on(2, name), &topics(1, &[]), now).unwrap();
    }
    assert!(fill(&mut table, on(2, "e")).contains("2 broker processes"));
    assert!(fill(&mut table, on(3, "f")).contains("one connection"));
    assert!(fill(&mut table, on(4, "g")).contains("the route table"));
    (1..=4).for_each(|connection| table.disconnect(ConnectionId(connection), now));
    assert!(table.bytes == 0 && table.connections.is_empty() && table.topics.is_empty());
}
