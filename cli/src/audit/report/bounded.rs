//! Lists and counts that stay small for a log of any size, and whose totals stay exact.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use paperclip_audit::Stored;

use super::markup::{clipped, number};

const MOST_ROWS: usize = 1000;
const MOST_BYTES: usize = 2 << 20;
const MOST_NAMES: usize = 200;

/// 1 to count a call, and -1 to take that back when a later record changes its story.
pub type Sign = i64;

/// The first rows of a list in the log's order, each with a `T` beside it.
pub struct Listing<T = ()> {
    /// How many there are, listed or not.
    pub total: i64,
    /// By the index of a record, and a place within it.
    rows: BTreeMap<(u64, usize), (Markup, T)>,
    most_rows: usize,
    bytes_left: usize,
    rest_from: Option<Timestamp>,
}

/// A value for each of the first names to be met, and one for all the others.
#[derive(Default)]
pub struct ByName<T> {
    pub named: BTreeMap<String, T>,
    pub others: Option<T>,
}

impl<T> Listing<T> {
    /// A list that takes no more rows once it has reached either limit.
    pub fn new(most_rows: usize, bytes_left: usize) -> Self {
        Self { total: 0, rows: BTreeMap::new(), most_rows, bytes_left, rest_from: None }
    }

    /// Counts a row, and makes it only if there is room.
    pub fn enter(&mut self, sign: Sign, at: (&Stored, usize), make: impl FnOnce() -> (Markup, T)) {
        let (key, time) = ((at.0.index, at.1), at.0.time);
        self.total += sign;
        if sign < 0 {
            self.rows.remove(&key);
        } else if self.rows.len() < self.most_rows && self.bytes_left > 0 {
            let row = make();
            self.bytes_left = self.bytes_left.saturating_sub(row.0.0.len());
            self.rows.insert(key, row);
        } else {
            self.rest_from = Some(self.rest_from.map_or(time, |from| from.min(time)));
        }
    }

    /// Those that are listed.
    pub fn rows(&self) -> impl Iterator<Item = &(Markup, T)> {
        self.rows.values()
    }

    /// How many are not.
    pub fn left_out(&self) -> i64 {
        self.total - self.rows.len() as i64
    }

    /// Says how to see the rest, if there is one. `options` narrow `audit log` to this list's kind.
    pub fn notice(&self, options: &str) -> Markup {
        html! { @if let Some(from) = self.rest_from.filter(|_| self.left_out() > 0) {
            p.notice {
                strong { "Left out: " (number(self.left_out())) " of " (number(self.total)) ". " }
                "The totals count them. " code { "paperclip audit report --since " (from) } ", with the other options as before, goes on from here, and "
                code { "paperclip audit log " (options) } " has no limit."
            }
        } }
    }
}

impl Listing {
    /// For a list with one row to a record.
    pub fn add(&mut self, sign: Sign, record: &Stored, make: impl FnOnce() -> Markup) {
        self.enter(sign, (record, 0), || (make(), ()));
    }

    /// The rows as a table, if there are any, and then the [`notice`](Self::notice).
    pub fn table(&self, class: &str, headings: &[&str], options: &str) -> Markup {
        html! {
            @if self.total > 0 {
                table.rows.(class) {
                    thead { tr { @for heading in headings { th { (heading) } } } }
                    tbody { @for (row, ()) in self.rows() { (row) } }
                }
            }
            (self.notice(options))
        }
    }
}

impl Default for Listing {
    fn default() -> Self {
        Self::new(MOST_ROWS, MOST_BYTES)
    }
}

impl<T: Default> ByName<T> {
    /// The value for this name, or else the one for all the others.
    pub fn entry(&mut self, name: &str) -> &mut T {
        let name = clipped(name);
        if self.named.len() < MOST_NAMES || self.named.contains_key(&name) {
            self.named.entry(name).or_default()
        } else {
            self.others.get_or_insert_default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_past_the_limit_are_counted_together() {
        let mut counts = ByName::<i64>::default();
        (0..1000).chain(0..1000).for_each(|number| *counts.entry(&number.to_string()) += 1);
        assert_eq!((counts.named.len(), counts.named["0"], counts.others), (MOST_NAMES, 2, Some(1600)));
    }
}
