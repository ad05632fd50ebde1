//! Times as people type them. Pages show UTC, so a time without a zone is in UTC here.

use crate::display::times;
use crate::message::Timestamp;

const DAY_MILLIS: u64 = 86_400_000;

/// What the command line takes, `now`, and all that a page shows. A time of day is its latest.
pub fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let (now, bare) = (Timestamp::now(), text.trim_end_matches("UTC").trim_end_matches([' ', 'Z']));
    let dated = |start: &str| {
        let ends = ["Z", ":00Z", "T00:00:00Z"];
        ends.iter().find_map(|end| times::moment(&format!("{start}{bare}{end}")).ok())
    };
    let of_day = || {
        let today = dated(&times::date(now)[..11])?;
        Some(if today > now { Timestamp(today.0.saturating_sub(DAY_MILLIS)) } else { today })
    };
    let found = times::moment(text).ok().or((text == "now").then_some(now));
    found.or_else(|| dated("")).or_else(of_day).ok_or(
        "write how long ago, as in 10m, or a time in UTC, as in 12:30:05 or 2026-03-01 12:30",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_page_shows_can_be_typed_back() {
        let noon = Timestamp(1_772_366_400_000);
        for text in ["2026-03-01 12:00:00.000", "2026-03-01T12:00Z", "2026-03-01 12:00:00 UTC"] {
            assert_eq!(moment(text), Ok(noon), "{text}");
        }
        assert_eq!(moment("2026-03-01"), Ok(Timestamp(noon.0 - DAY_MILLIS / 2)));
        for ago in [1000, DAY_MILLIS - 600_000] {
            let time = Timestamp(Timestamp::now().0 - ago);
            assert_eq!(moment(&times::date(time)[11..23]), Ok(time));
        }
        for text in ["10", "25:00", "noon", "Z"] {
            assert!(moment(text).is_err(), "{text}");
        }
    }
}
