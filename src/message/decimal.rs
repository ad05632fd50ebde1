//! Whole numbers as headers and properties write them.

#[inline(always)]
pub fn decimal(text: &[u8]) -> Option<i64> {
    let (negative, digits) = match text {
        &[digit @ b'0'..=b'9'] => return Some((digit - b'0').into()),
        [b'-', digits @ ..] => (true, digits),
        _ => (false, text),
    };
    if digits.is_empty() || digits.len() > 19 {
        return None;
    }
    let (mut magnitude, digits) = match digits.split_first_chunk() {
        Some((eight, rest)) => (eight_digits(eight)?, rest),
        None => (0, digits),
    };
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Joins digits into pairs, pairs into fours and those into one, with a multiplication each.
#[inline(always)]
fn eight_digits(text: &[u8; 8]) -> Option<u64> {
    const ONES: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(*text) ^ (ONES * u64::from(b'0'));
    // A byte above 9 has a high bit, or gets one from adding 6.
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xF0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF)
}

#[cfg(test)]
mod tests {
    use super::decimal;

    #[test]
    fn decimals_cover_all_of_i64_and_nothing_else() {
        for number in [0, -1, 42, 99_999_999, 1_234_567_890_123, i64::MAX, i64::MIN] {
            assert_eq!(decimal(number.to_string().as_bytes()), Some(number));
        }
        for (at, byte) in (0..9).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut text = *b"908172635";
            text[at] = byte;
            let expected = str::from_utf8(&text).ok().and_then(|it| it.parse().ok());
            assert_eq!(decimal(&text), expected.filter(|_| byte != b'+'), "{text:?}");
        }
        for text in ["", "-", "1.0", "1e3", " 1", "9223372036854775808", "99999999999999999999"] {
            assert_eq!(decimal(text.as_bytes()), None, "{text:?}");
        }
    }
}
