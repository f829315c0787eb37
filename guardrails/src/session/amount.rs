//! Amounts that add up exactly, as money must.

use std::fmt;
use std::iter::Sum;

use serde::{Deserialize, Serialize};
use serde_json::Number;

const DECIMALS: usize = 18;

/// A number that is not negative, in units of its last decimal. What does not fit is `TOO_LARGE`.
// Stored as text, since many JSON readers lose large integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Amount(u128);

impl Amount {
    pub const ZERO: Amount = Amount(0);
    pub const TOO_LARGE: Amount = Amount(u128::MAX);

    pub fn whole(count: u64) -> Amount {
        Amount(u128::from(count) * 10u128.pow(DECIMALS as u32))
    }

    /// `None` if it is negative. Further decimals are rounded up.
    pub fn of(number: &Number) -> Option<Amount> {
        if let Some(count) = number.as_u64() {
            return Some(Amount::whole(count));
        }
        // A float displays as the shortest decimal that reads back as it, which is how it was written.
        let text = number.as_f64().filter(|number| *number >= 0.0)?.abs().to_string();
        let (whole, decimals) = text.split_once('.').unwrap_or((&text, ""));
        let units = format!("{whole}{decimals:0<DECIMALS$.DECIMALS$}").parse().unwrap_or(u128::MAX);
        Some(Amount(units).plus(Amount((decimals.len() > DECIMALS).into())))
    }

    pub fn less(self, other: Amount) -> Amount {
        Amount(self.0.saturating_sub(other.0))
    }

    pub fn plus(self, other: Amount) -> Amount {
        Amount(self.0.saturating_add(other.0))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one = Amount::whole(1).0;
        let text = format!("{}.{:0DECIMALS$}", self.0 / one, self.0 % one);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Amount>>(amounts: I) -> Amount {
        amounts.fold(Amount::ZERO, Amount::plus)
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> String {
        amount.0.to_string()
    }
}

impl TryFrom<String> for Amount {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Amount, Self::Error> {
        text.parse().map(Amount)
    }
}
