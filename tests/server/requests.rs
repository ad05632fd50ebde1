//! The page that lists every request code tells the truth about a running server.

use std::collections::BTreeMap;

use crate::support::{Launch, Request};

const PAGE: &str = include_str!("../../docs/compatibility.md");
/// In the class `RequestCode` of Apache RocketMQ 5.5.0.
const APACHE_CODES: usize = 169;
const NOT_SUPPORTED: i32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ServedBy {
    Broker,
    NameServer,
    Neither,
}

struct Listing {
    served_by: ServedBy,
    is_apaches: bool,
}

/// Reads a cell such as `18, 21–23`.
fn codes(cell: &str) -> impl Iterator<Item = i32> {
    cell.split(", ").flat_map(|item| {
        let (first, last) = item.split_once('–').unwrap_or((item, item));
        first.parse::<i32>().unwrap()..=last.parse().unwrap()
    })
}

fn listings() -> BTreeMap<i32, Listing> {
    let (_, rest) = PAGE.split_once("\n## Request codes\n").expect("the page lists the codes");
    let tables = rest.split("\n## ").next().unwrap();
    let mut listings = BTreeMap::new();
    for section in tables.split("\n### ").skip(1) {
        let served_by = match section.lines().next().unwrap() {
            "The broker" => ServedBy::Broker,
            "The name server" => ServedBy::NameServer,
            "Refused" => ServedBy::Neither,
            other => panic!("an unknown section, {other}"),
        };
        for row in section.lines().filter(|line| line.starts_with('|')).skip(2) {
            let cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
            let is_apaches = match (served_by, &cells[2..]) {
                (ServedBy::Neither, []) | (_, ["served", ""]) => true,
                (_, ["different", how]) if !how.is_empty() => true,
                (_, ["RingMQ's own", ""]) => false,
                _ => panic!("the status does not fit the row: {row}"),
            };
            for code in codes(cells[0]) {
                let earlier = listings.insert(code, Listing { served_by, is_apaches });
                assert!(earlier.is_none(), "{code} is listed twice");
            }
        }
    }
    listings
}

#[test]
fn the_page_has_as_many_codes_as_apache() {
    assert_eq!(listings().values().filter(|listing| listing.is_apaches).count(), APACHE_CODES);
}

/// The requests have no fields, so one that is served mostly gets another error.
#[test]
fn each_server_refuses_just_the_codes_that_are_not_listed_for_it() {
    let (server, listings) = (Launch::standalone().start(), listings());
    for (role, mut client) in
        [(ServedBy::Broker, server.broker()), (ServedBy::NameServer, server.name_server())]
    {
        for (&code, Listing { served_by, .. }) in &listings {
            let reply = client.call(Request::new(code));
            assert_eq!(
                reply.head.code != NOT_SUPPORTED || reply.remark.contains("has no --access"),
                *served_by == role,
                "{code} is listed for {served_by:?}, and {role:?} answers {} {:?}",
                reply.head.code,
                reply.remark
            );
        }
    }
}
