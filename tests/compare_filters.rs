//! Holds SQL92 filters to the verdicts of Apache's, which `tests/compat/filters` writes down.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ringmq::broker::features::filter::sql::compile;

const MAX_SHOWN: usize = 20;

/// What is wrong with RingMQ's treatment of `source`, if anything.
fn difference(source: &str, apache: &str, messages: &[String]) -> Option<String> {
    match (compile(source), apache) {
        (_, "zero") | (Err(_), "refused" | "unfinished") => None,
        (Ok(_), "refused" | "unfinished") => Some(format!("is accepted, and by Apache {apache}")),
        (Err(mistake), _) => Some(format!("is refused {mistake}")),
        (Ok(program), verdicts) => {
            assert_eq!(verdicts.len(), messages.len());
            let (message, verdict) =
                messages.iter().zip(verdicts.chars()).find(|(message, it)| {
                    program.prepare(message.as_bytes()).matches() != (*it == '1')
                })?;
            Some(format!("gets {verdict} only from Apache on {message:?}"))
        }
    }
}

#[test]
#[ignore = "needs Apache's verdicts; scripts/compare-filters runs it"]
fn verdicts_are_those_of_apache() {
    let path = std::env::var("RINGMQ_FILTER_CASES").expect("the file of cases");
    let (mut messages, mut differences, mut counts) = (Vec::new(), Vec::new(), BTreeMap::new());
    for line in std::fs::read_to_string(path).unwrap().lines() {
        let (text, apache) = line.split_once(' ').unwrap();
        let text = String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap();
        let kind = match apache {
            "properties" => {
                messages.push(text);
                continue;
            }
            "zero" => "not compared for a zero",
            "refused" => "refused",
            "unfinished" => "refused for an end that Apache ignores",
            _ if apache.contains('0') && apache.contains('1') => "matching some",
            _ => "matching all or none",
        };
        *counts.entry(kind).or_insert(0) += 1;
        differences.extend(difference(&text, apache, &messages).map(|it| format!("{text:?} {it}")));
    }
    let total: usize = counts.values().sum();
    println!("{total} expressions on {} sets of properties: {counts:#?}", messages.len());
    differences.sort_by_key(String::len);
    let shortest = &differences[..differences.len().min(MAX_SHOWN)];
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), shortest.join("\n"));

    // Otherwise the agreement would show little.
    assert!(counts["matching some"] > total / 4 && counts["refused"] > total / 10);
    assert!(counts.get("not compared for a zero").is_none_or(|count| *count < total / 50));
}
