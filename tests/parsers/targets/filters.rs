//! An SQL92 expression and, after a zero byte, the properties of a message.

use ringmq::broker::features::filter::sql::{SyntaxError, compile};

const PROPERTIES: &str = "a\u{1}5\u{2}b\u{1}-1.5e3\u{2}TAGS\u{1}it's 订单\u{2}c\u{1}true";

const SEEDS: [&str; 6] = [
    "a > 1 AND (b <= -2.5E2 OR NOT (c = TRUE))",
    "TAGS IS NOT NULL and TAGS in ('x', 'it''s 订单') or d is null",
    "a BETWEEN 0 AND 3000000000L AND b NOT BETWEEN .5 AND a",
    "TAGS CONTAINS '订' AND TAGS NOT STARTSWITH 'x' AND TAGS ENDSWITH ''",
    "/* one */ a <> +5 -- two\n OR $_ NOT IN ('') -- three",
    "NOT c = FALSE = (NULL OR a < b)",
];

pub fn seeds() -> Vec<Vec<u8>> {
    SEEDS.map(|seed| format!("{seed}\0{PROPERTIES}").into_bytes()).into()
}

pub fn check(input: &[u8]) -> bool {
    let (source, properties) =
        input.split_at(input.iter().position(|byte| *byte == 0).unwrap_or(input.len()));
    let (source, properties) = (String::from_utf8_lossy(source), properties.get(1..));
    let verdict = |source: &str| {
        let program = compile(source)?;
        Ok::<_, SyntaxError>(program.prepare(properties.unwrap_or_default()).matches())
    };
    let matches = match verdict(&source) {
        Ok(matches) => matches,
        Err(mistake) => {
            assert!((1..=source.chars().count() + 1).contains(&mistake.position));
            return false;
        }
    };
    // A comment at the end, or a limit, may get these refused.
    if let (Ok(same), Ok(opposite)) =
        (verdict(&format!("({source})")), verdict(&format!("NOT ({source})")))
    {
        assert!(same == matches && !(matches && opposite));
    }
    true
}
