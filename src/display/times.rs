//! Moments and spans of time, as people write and read them.

use std::time::{Duration, UNIX_EPOCH};

use crate::message::Timestamp;

/// The last moment that RFC 3339 can write.
const YEAR_9999: u64 = 253_402_300_799_999;

/// A time such as `500ms`, `10s` or `72h`.
pub fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    // humantime panics on a sum of just 2^64 seconds, which takes more digits than this to write.
    let text = Some(text.trim()).filter(|it| it.bytes().filter(u8::is_ascii_digit).count() <= 16);
    let time = text.and_then(|it| humantime::parse_duration(it).ok()).filter(|it| *it <= CENTURY);
    time.ok_or_else(|| "write a time with its unit, such as 500ms, 10s or 72h".into())
}

/// `10m` ago, `2026-03-01T12:00:00+08:00`, or milliseconds since the epoch.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let ago = || duration(text).ok().map(|span| span.as_millis() as u64);
    // Fewer digits are seconds, or a span that lacks its unit.
    let epoch = || text.parse().ok().filter(|_| text.len() == 13);
    let found = epoch().or_else(|| dated(text));
    let found = found.or_else(|| Some(Timestamp::now().0.saturating_sub(ago()?)));
    found.filter(|_| text != "0").map(Timestamp).ok_or_else(|| {
        "write how long ago, as in 10m or 2h; a time with its zone, as in 2026-03-01T12:00:00Z or \
         2026-03-01T20:00:00+08:00; or 13 digits of milliseconds since 1970"
            .into()
    })
}

/// A time without a zone is refused: people mean their own, and scripts UTC.
fn dated(text: &str) -> Option<u64> {
    let (local, east_minutes) = match text.strip_suffix(['Z', 'z']) {
        Some(local) => (local, 0),
        None => {
            let (local, zone) = text.split_at_checked(text.len().checked_sub(6)?)?;
            let (hours, minutes) = zone.strip_prefix(['+', '-'])?.split_once(':')?;
            let number = |digits: &str| digits.parse::<u8>().ok().map(i64::from);
            let minutes = number(hours)? * 60 + number(minutes)?;
            (local, if zone.starts_with('-') { -minutes } else { minutes })
        }
    };
    let local = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some((local.as_millis() as u64).saturating_add_signed(-east_minutes * 60_000))
}

/// In UTC, and in a form that [`moment`] reads.
pub fn date(time: Timestamp) -> String {
    humantime::format_rfc3339_millis(time.min(Timestamp(YEAR_9999)).into()).to_string()
}

/// The two largest units, as in `3h 20m`.
pub fn span(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// As one word, in the largest unit that leaves no rest.
pub fn in_one_unit(time: Duration) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s")];
    let unit = units.into_iter().find(|(size, _)| time.as_millis().is_multiple_of(*size));
    let (size, name) = unit.unwrap_or((1, "ms"));
    format!("{}{name}", time.as_millis() / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_has_its_zone_or_its_unit() {
        let noon = Timestamp(1_772_366_400_000);
        let written = ["2026-03-01 20:00:00+08:00", "2026-03-01T08:30:00-03:30", "1772366400000"];
        for text in written.into_iter().chain([&*date(noon)]) {
            assert_eq!(moment(text), Ok(noon), "{text}");
        }
        assert!(moment("18446744073709551615s 1000000000ns").is_err());
        assert!(Timestamp::now() - moment("2h").unwrap() < 7_260_000);
        assert!(Timestamp::now() - moment("2h").unwrap() > 7_140_000);
        for text in ["", "0", "10", "1772366400", "2026-03-01", "2026-03-01T12:00:00", "订单订单"]
        {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
