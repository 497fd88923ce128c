//! Durations, as Go's `time.ParseDuration` reads them.

const SECOND: i64 = 1_000_000_000;
/// How many digits of a fraction are read. More would not fit an `i64`.
const FRACTION_DIGITS: usize = 18;

/// The length of a duration such as `1h30m` or `1.5s`. `None` if Go would refuse the text.
pub(crate) fn nanoseconds(text: &str) -> Option<i64> {
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    // Only zero needs no unit.
    if rest == "0" {
        return Some(0);
    }
    let is_of_number = |character: char| character.is_ascii_digit() || character == '.';
    let mut total: i64 = 0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|character| !is_of_number(character))?);
        let (unit, next) = tail.split_at(tail.find(is_of_number).unwrap_or(tail.len()));
        total = total.checked_add(scaled(number, length_of(unit)?)?)?;
        if next.is_empty() {
            return Some(sign * total);
        }
        rest = next;
    }
}

fn length_of(unit: &str) -> Option<i64> {
    match unit {
        "ns" => Some(1),
        // Go prints the micro sign, and also takes the Greek letter.
        "us" | "\u{b5}s" | "\u{3bc}s" => Some(1_000),
        "ms" => Some(1_000_000),
        "s" => Some(SECOND),
        "m" => Some(60 * SECOND),
        "h" => Some(3600 * SECOND),
        _ => None,
    }
}

/// `number` times `unit`. The number has only digits and points.
fn scaled(number: &str, unit: i64) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() || fraction.contains('.') {
        return None;
    }
    let value = |digits: &str| if digits.is_empty() { Some(0) } else { digits.parse::<i64>().ok() };
    let fraction = fraction.get(..FRACTION_DIGITS).unwrap_or(fraction);
    // Go scales a fraction in floating point, and exact arithmetic could differ by a nanosecond.
    let last_digit = unit as f64 / 10_i64.pow(fraction.len() as u32) as f64;
    let of_fraction = (value(fraction)? as f64 * last_digit) as i64;
    value(whole)?.checked_mul(unit)?.checked_add(of_fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_gos_spellings_is_read() {
        for (text, expected) in [
            ("0", 0),
            ("1h0m0s", 3600 * SECOND),
            ("30s1.5m", 120 * SECOND),
            ("-.5s", -SECOND / 2),
            ("+2.s", 2 * SECOND),
            ("1ms2us3\u{b5}s4ns", 1_005_004),
        ] {
            assert_eq!(nanoseconds(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_go_refuses_is_no_duration() {
        for text in ["", "-", "5", "s", ".s", "1.2.3s", "1d", "1m 2s", "1m2", "9999999h"] {
            assert_eq!(nanoseconds(text), None, "{text}");
        }
    }
}
