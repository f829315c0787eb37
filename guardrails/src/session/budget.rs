//! `budget`: limits on what a session's calls add up to, in all or within a sliding window.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::amount::Amount;
use crate::args::{check_name, readings};
use crate::error::Fault;
use crate::rule::Rule;
use crate::syntax::BudgetSyntax;
use crate::{Anchors, Request};

/// A window is cut into this many parts, so a charge may outlast it by that share.
const BUCKETS: i64 = 60;

#[derive(Debug)]
pub(crate) struct Budget {
    limits: Vec<(Measure, Amount)>,
    /// In milliseconds. Without `per` it never ends.
    window: i64,
    pub description: String,
}

#[derive(Debug)]
enum Measure {
    Calls,
    BytesWritten,
    Sum(Spanned<String>),
}

/// What has been charged to one rule, under each measure, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spent(BTreeMap<String, Vec<Bucket>>);

/// Charges that are close in time, and the millisecond of the latest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket(Amount, i64);

/// Reads a time with its unit: `500ms`, `30s`, `15m`, `1h 30m`, `7d`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

impl Budget {
    pub fn compile(written: Spanned<Box<BudgetSyntax>>) -> Result<Budget, Fault> {
        let place = Spanned::new((), written.referenced, written.defined);
        let BudgetSyntax { calls, bytes_written, sum, per } = *written.value;
        let (mut limits, mut words) = (Vec::new(), Vec::new());
        if let Some(Spanned { value: calls, .. }) = calls.0 {
            limits.push((Measure::Calls, Amount::whole(calls)));
            words.push(format!("{calls} {}", if calls == 1 { "call" } else { "calls" }));
        }
        if let Some(size) = bytes_written.0 {
            let invalid = |_| Fault::at(&size, "this is not a size; write it as 4096, 500kB or 10MiB");
            let bytes: ByteSize = size.value.parse().map_err(invalid)?;
            limits.push((Measure::BytesWritten, Amount::whole(bytes.as_u64())));
            let unit = if size.value.ends_with(char::is_numeric) { " bytes" } else { "" };
            words.push(format!("{}{unit} written", size.value));
        }
        if let Some(empty) = sum.0.as_ref().filter(|sums| sums.value.0.is_empty()) {
            return Err(Fault::at(empty, "`sum` is empty; name an argument, or remove it"));
        }
        for (name, most) in sum.0.into_iter().flat_map(|sums| sums.value.0) {
            check_name(&name)?;
            let limit = Amount::of(&most.value).filter(|limit| *limit < Amount::TOO_LARGE);
            let limit = limit
                .ok_or_else(|| Fault::at(&most, "this limit is out of range; keep it from 0 to 1e20"))?;
            words.push(format!("{} in `{}`", most.value, name.value));
            limits.push((Measure::Sum(name), limit));
        }
        if limits.is_empty() {
            return Err(Fault::at(
                &place,
                "this budget limits nothing; add `calls`, `bytes_written` or `sum`",
            ));
        }
        let mut budget = Budget { limits, window: i64::MAX, description: words.join(" or ") };
        if let Some(per) = per.0 {
            let window = parse_duration(&per.value).filter(|window| window.as_secs() > 0);
            let window =
                window.ok_or_else(|| Fault::at(&per, "this is not a period; write 30s, 15m, 24h or 7d"))?;
            budget.window = window.as_millis().try_into().unwrap_or(i64::MAX);
            budget.description.extend([" per ", &per.value]);
        }
        Ok(budget)
    }

    pub fn counts_bytes(&self) -> bool {
        self.limits.iter().any(|(measure, _)| matches!(measure, Measure::BytesWritten))
    }

    /// The arguments that it adds up.
    pub fn summed(&self) -> impl Iterator<Item = &Spanned<String>> {
        self.limits.iter().filter_map(|(measure, _)| match measure {
            Measure::Sum(name) => Some(name),
            _ => None,
        })
    }

    /// Whether the call would take a total past its limit, or has an amount that is in doubt.
    pub fn is_exceeded(
        &self,
        spent: Option<&Spent>,
        rule: &Rule,
        request: &Request,
        anchors: &Anchors,
    ) -> bool {
        let now = request.now.as_millisecond();
        self.limits.iter().any(|(measure, limit)| {
            let Cost { amount, in_doubt } = measure.cost(rule, request, anchors);
            in_doubt || (amount > Amount::ZERO && self.total(spent, measure, now).plus(amount) > *limit)
        })
    }

    /// For each measure: its name, what is spent, and what the call adds, unless that is in doubt.
    pub fn usage(
        &self,
        spent: Option<&Spent>,
        rule: &Rule,
        request: &Request,
        anchors: &Anchors,
    ) -> Vec<(String, Amount, Option<Amount>)> {
        let usage = |(measure, _): &(Measure, _)| {
            let Cost { amount, in_doubt } = measure.cost(rule, request, anchors);
            let total = self.total(spent, measure, request.now.as_millisecond());
            (measure.key(), total, (!in_doubt).then_some(amount))
        };
        self.limits.iter().map(usage).collect()
    }

    /// Charges what the call costs beyond what it has `paid`, and says whether that was anything.
    pub(super) fn charge(
        &self,
        spent: &mut Spent,
        paid: &mut BTreeMap<String, Amount>,
        rule: &Rule,
        request: &Request,
        anchors: &Anchors,
    ) -> bool {
        let (now, width) = (request.now.as_millisecond(), self.window / BUCKETS + 1);
        let mut charged = false;
        for (measure, _) in &self.limits {
            let paid = paid.entry(measure.key()).or_default();
            let amount = measure.cost(rule, request, anchors).amount.less(*paid);
            if amount == Amount::ZERO {
                continue;
            }
            *paid = paid.plus(amount);
            let buckets = spent.0.entry(measure.key()).or_default();
            buckets.retain(|bucket| self.counts(bucket, now));
            let is_full = buckets.len() > BUCKETS as usize + 1;
            match buckets.last_mut() {
                // A clock that has gone back charges the latest bucket, which lasts the longest.
                Some(Bucket(total, latest)) if is_full || now / width <= *latest / width => {
                    (*total, *latest) = (total.plus(amount), now.max(*latest));
                }
                _ => buckets.push(Bucket(amount, now)),
            }
            charged = true;
        }
        charged
    }

    fn total(&self, spent: Option<&Spent>, measure: &Measure, now: i64) -> Amount {
        let buckets = spent.and_then(|spent| spent.0.get(&measure.key())).into_iter().flatten();
        buckets.filter(|bucket| self.counts(bucket, now)).map(|bucket| bucket.0).sum()
    }

    fn counts(&self, Bucket(_, latest): &Bucket, now: i64) -> bool {
        now.saturating_sub(*latest) < self.window
    }
}

impl Spent {
    /// Takes amounts off again, the latest charges first.
    pub(super) fn refund(&mut self, amounts: &BTreeMap<String, Amount>) {
        for (measure, buckets) in &mut self.0 {
            let mut left = amounts.get(measure).copied().unwrap_or_default();
            for Bucket(total, _) in buckets.iter_mut().rev() {
                (*total, left) = (total.less(left), left.less(*total));
            }
        }
    }
}

#[derive(Default)]
struct Cost {
    amount: Amount,
    in_doubt: bool,
}

impl Measure {
    fn key(&self) -> String {
        match self {
            Measure::Calls => "calls".into(),
            Measure::BytesWritten => "bytes_written".into(),
            Measure::Sum(name) => format!("sum.{}", name.value),
        }
    }

    fn cost(&self, rule: &Rule, request: &Request, anchors: &Anchors) -> Cost {
        let mut cost = Cost::default();
        match self {
            Measure::Calls => cost.amount = Amount::whole(1),
            Measure::BytesWritten => {
                let touches = request.touches.iter().filter(|touch| rule.concerns(touch, anchors));
                let written =
                    touches.filter_map(|touch| touch.written).filter(|file| file.moved_from.is_none());
                cost.amount = written.map(|file| Amount::whole(file.after.len() as u64)).sum();
            }
            Measure::Sum(name) => cost.add(request.args, Some(&name.value)),
        }
        cost
    }
}

impl Cost {
    /// Adds all that the dotted `name` leads to in `value`.
    fn add(&mut self, value: &Value, name: Option<&str>) {
        match (value, name) {
            (Value::Array(items), _) => items.iter().for_each(|item| self.add(item, name)),
            (Value::Object(fields), Some(name)) => {
                let found = readings(name).filter_map(|(key, rest)| Some((fields.get(key)?, rest)));
                found.for_each(|(value, rest)| self.add(value, rest));
            }
            (Value::Null, Some(_)) => {}
            (Value::Number(number), None) if let Some(amount) = Amount::of(number) => {
                self.amount = self.amount.plus(amount);
            }
            _ => self.in_doubt = true,
        }
    }
}
