//! Amounts of a resource.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::types::text::InvalidText;

/// An amount such as `250m`, `320Mi` or `1`.
///
/// Two spellings of one amount are equal, since the API server may change the spelling. A revision
/// does depend on the spelling, though, and the string `"1"` differs from the number `1`. `parse`
/// gives the string, and `TryFrom<IntOrString>` can give the number.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub struct Quantity {
    spelling: IntOrString,
    billionths: u128,
}

/// One whole unit, in billionths.
const ONE: u128 = 1_000_000_000;

/// The longest spelling that the API server takes.
const MAX_CHARS: usize = 32;

/// The amount that `text` spells, in billionths of a unit. `None` if it is no valid amount.
fn billionths(text: &str) -> Option<u128> {
    // Rust would parse a number with a plus sign, which the schema's pattern refuses.
    if text.len() > MAX_CHARS || text.contains('+') {
        return None;
    }
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |letter| "KMGTPE".find(letter).map(|index| index as u32 + 1);
    let unit = match suffix.as_bytes() {
        b"n" => 1,
        b"u" => 1_000,
        b"m" => 1_000_000,
        b"" => ONE,
        b"k" => ONE * 1000,
        [letter] if *letter != b'K' => ONE * 1000_u128.pow(power(char::from(*letter))?),
        [letter, b'i'] => ONE * 1024_u128.pow(power(char::from(*letter))?),
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(digits.checked_mul(unit)?.div_ceil(scale))
}

impl TryFrom<IntOrString> for Quantity {
    type Error = InvalidText;

    fn try_from(spelling: IntOrString) -> Result<Self, InvalidText> {
        let mut quantity = Self { spelling, billionths: 0 };
        let text = quantity.to_string();
        quantity.billionths = billionths(&text)
            .ok_or(InvalidText::Malformed(text, "must be an amount such as 250m, 320Mi or 1"))?;
        Ok(quantity)
    }
}

impl std::str::FromStr for Quantity {
    type Err = InvalidText;

    fn from_str(text: &str) -> Result<Self, InvalidText> {
        IntOrString::String(text.to_owned()).try_into()
    }
}

impl Quantity {
    /// The amount, rounded up, as Kubernetes rounds bytes.
    pub fn whole_units(&self) -> u64 {
        self.billionths.div_ceil(ONE).try_into().unwrap_or(u64::MAX)
    }

    pub(crate) fn exceeds(&self, other: &Self) -> bool {
        self.billionths > other.billionths
    }
}

impl From<Quantity> for IntOrString {
    fn from(quantity: Quantity) -> Self {
        quantity.spelling
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.billionths == other.billionths
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spelling {
            IntOrString::Int(number) => number.fmt(formatter),
            IntOrString::String(text) => text.fmt(formatter),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": MAX_CHARS,
            "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([numkMGTPE]|[KMGTPE]i)?$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Result<Quantity, InvalidText> {
        text.parse()
    }

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (one, other) in [("0.25", "250m"), ("0.5Gi", "512Mi"), ("1000k", "1M"), ("1.", "1")] {
            assert_eq!(quantity(one).unwrap(), quantity(other).unwrap());
        }
        assert_ne!(quantity("1M").unwrap(), quantity("1Mi").unwrap());
    }

    #[test]
    fn what_only_the_schema_refuses_is_refused() {
        assert!(quantity(&format!("{:032}", 1)).is_ok());
        for text in ["+1", ".+5", &format!("{:033}", 1)] {
            assert!(quantity(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in ["", "-1", "1K", "1ki", "1MB", "Mi", "1.2.3", "1é", &"9".repeat(60)] {
            assert!(quantity(text).is_err(), "{text:?}");
        }
    }
}
