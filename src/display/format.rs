//! Numbers as people read them.

/// Stands for a figure that is unknown or meaningless.
pub const ABSENT: &str = "–";

/// A time, given in microseconds, to three digits.
pub fn micros(us: f64) -> String {
    in_units(us, 1000.0, &[" µs", " ms", " s"])
}

/// A count to three digits, such as `1.25M`.
pub fn short(count: f64) -> String {
    in_units(count, 1000.0, &["", "k", "M", "G"])
}

pub fn bytes(bytes: f64) -> String {
    in_units(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

/// Stays in seconds, so that one axis has one unit.
pub fn seconds(seconds: f64) -> String {
    in_units(seconds, 1.0, &[" s"])
}

/// As [`thousands`], for a figure that may be out of any sensible range.
pub fn grouped(count: f64) -> String {
    if (0.0..1e12).contains(&count) { thousands(count.round() as u64) } else { short(count) }
}

/// A count with its thousands set apart.
pub fn thousands(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        more => format!("{},{:03}", thousands(more), count % 1000),
    }
}

/// `1 queue`, `2 queues`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}

pub fn plural(count: usize, noun: &str) -> String {
    counted(count as u64, noun)
}

/// Results leave a text empty where they do not know it.
pub fn known(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// The date of a time in RFC 3339's form.
pub fn day(time: &str) -> Option<String> {
    known(time.split('T').next()?)
}

fn in_units(mut value: f64, step: f64, units: &[&str]) -> String {
    if !value.is_finite() || value < 0.0 {
        return ABSENT.into();
    }
    let mut unit = 0;
    while value.round() >= step && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let digits = match value {
        1e6.. => format!("{value:.1e}"),
        100.0.. => format!("{value:.0}"),
        _ => {
            let decimals = if value >= 10.0 { 1 } else { 2 };
            format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').into()
        }
    };
    digits + units[unit]
}

/// A whole number above 0, such as `10000`, `10_000`, `10k` or `1.5M`.
pub fn count(text: &str) -> Result<u64, String> {
    let text = text.trim().replace('_', "");
    let (digits, unit) = match (text.strip_suffix(['k', 'K']), text.strip_suffix(['m', 'M'])) {
        (Some(digits), _) => (digits, 1e3),
        (_, Some(digits)) => (digits, 1e6),
        _ => (&*text, 1.0),
    };
    let count = digits.parse::<f64>().ok().map(|number| number * unit);
    let whole = |count: &f64| (1.0..=1e15).contains(count) && (count - count.round()).abs() < 1e-3;
    let count = count.filter(whole).ok_or("write a whole number above 0, such as 10000 or 10k")?;
    Ok(count.round() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_take_the_unit_that_keeps_them_short() {
        for (us, text) in [
            (0.0, "0 µs"),
            (0.42, "0.42 µs"),
            (10.0, "10 µs"),
            (999.7, "1 ms"),
            (12_345.0, "12.3 ms"),
            (2.5e6, "2.5 s"),
            (1e19, "1.0e13 s"),
            (f64::NAN, ABSENT),
        ] {
            assert_eq!(micros(us), text);
        }
        assert_eq!([bytes(1024.0), short(1_250_000.0)], ["1 KiB", "1.25M"]);
        assert_eq!([999.0, 1000.0, 1_234_567.4].map(grouped), ["999", "1,000", "1,234,567"]);
    }
}
