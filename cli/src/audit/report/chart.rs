//! Calls over time, with a lane for each verdict: one block would not show on top of a thousand reads.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use jiff::Timestamp;
use maud::{Markup, html};

use super::bounded::Sign;
use super::markup::{counted, number};
use crate::audit::filter::VERDICTS;

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// The seconds that a bar or a step of the axis may span. Each divides the next, so bars merge exactly.
const STEPS: [i64; 8] = [60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY];
const MOST_BARS: i64 = 200;
const FEWEST_BARS: i64 = 24;
const MOST_LABELS: i64 = 8;

/// How many calls had each verdict.
#[derive(Clone, Copy, Default)]
pub struct Counts(pub [i64; 4]);

/// Bars that grow wider as the period grows longer.
pub struct Chart {
    /// By the time at which each begins, divided by `seconds`.
    bars: BTreeMap<i64, Counts>,
    seconds: i64,
}

impl Counts {
    /// Of one call.
    pub fn of(verdict: Option<&str>, sign: Sign) -> Self {
        Self(VERDICTS.map(|it| if Some(it) == verdict { sign } else { 0 }))
    }

    /// Of all verdicts.
    pub fn total(&self) -> i64 {
        self.0.iter().sum()
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }
}

impl Default for Chart {
    fn default() -> Self {
        Self { bars: BTreeMap::new(), seconds: step_after(0) }
    }
}

impl Chart {
    /// Adds a call.
    pub fn count(&mut self, time: Timestamp, counts: Counts) {
        *self.bars.entry(time.as_second().div_euclid(self.seconds)).or_default() += counts;
        while self.extent().is_some_and(|(first, last)| last - first >= MOST_BARS) {
            let wider = step_after(self.seconds);
            for (bar, counts) in std::mem::take(&mut self.bars) {
                *self.bars.entry(bar.div_euclid(wider / self.seconds)).or_default() += counts;
            }
            self.seconds = wider;
        }
    }

    /// For each verdict.
    pub fn totals(&self) -> [i64; 4] {
        let mut totals = Counts::default();
        self.bars.values().for_each(|counts| totals += *counts);
        totals.0
    }

    /// Places are percentages, so that the chart fits any width while its text keeps its size.
    pub fn render(&self, events: &[Timestamp]) -> Markup {
        let Some((first, last)) = self.extent() else { return html! {} };
        let step = self.label_step((last - first + 1).max(FEWEST_BARS) * self.seconds);
        let start = (first * self.seconds).div_euclid(step) * step;
        let end = ((last + 1).max(first + FEWEST_BARS) * self.seconds - 1).div_euclid(step) * step + step;
        let across = |seconds: i64| format!("{:.2}%", 100.0 * seconds as f64 / (end - start) as f64);
        let ticks: Vec<_> = (0..(end - start) / step).map(|tick| tick * step).collect();
        let grid = html! { @for tick in &ticks { line x1=(across(*tick)) x2=(across(*tick)) y2="100%" {} } };
        let label = match step {
            ..DAY if end - start > DAY => "%a %H:%M",
            ..DAY => "%H:%M",
            DAY => "%a %-d",
            _ if end - start > 300 * DAY => "%b %Y",
            _ => "%-d %b",
        };
        html! { figure.chart {
            @for (lane, (verdict, total)) in VERDICTS.iter().zip(self.totals()).enumerate() {
                @let bars = self.bars.iter().filter_map(|(bar, counts)| Some((bar * self.seconds, *counts.0.get(lane)?)));
                @let peak = bars.clone().map(|(_, calls)| calls).max().unwrap_or_default();
                p { b.verdict.(verdict) { (verdict) } " " (counted(total, "call")) @if peak > 0 { small { "tallest bar: " (number(peak)) } } }
                svg.lane.(verdict) role="img" aria-label={ "Calls with the verdict " (verdict) ", over time" } {
                    (grid)
                    @for (begins, calls) in bars.filter(|(_, calls)| *calls > 0) {
                        @let height = (100 * calls / peak).max(4);
                        rect x=(across(begins - start)) width=(across(self.seconds * 4 / 5)) y={ (100 - height) "%" } height={ (height) "%" } {
                            title { (formatted(begins, "%Y-%m-%d %H:%M")) ": " (counted(calls, "call")) }
                        }
                    }
                }
            }
            p { b { "Notable events" } }
            svg.lane.events role="img" aria-label="The times of the events that are listed below" {
                (grid)
                @for time in events.iter().map(|time| time.as_second()).filter(|time| (start..end).contains(time)) {
                    circle cx=(across(time - start)) cy="50%" r="3.5" {}
                }
            }
            svg.axis { @for tick in &ticks { text x=(across(*tick)) dx="2" y="13" { (formatted(start + tick, label)) } } }
            figcaption { "Each bar spans " (self.bar_span()) ", and each lane has its own scale. The axis starts at " (formatted(start, "%Y-%m-%d %H:%M")) " UTC." }
        } }
    }

    fn extent(&self) -> Option<(i64, i64)> {
        Some((*self.bars.first_key_value()?.0, *self.bars.last_key_value()?.0))
    }

    fn label_step(&self, seconds: i64) -> i64 {
        let mut step = self.seconds;
        while seconds > step * MOST_LABELS {
            step = step_after(step);
        }
        step
    }

    fn bar_span(&self) -> String {
        match self.seconds {
            ..HOUR => counted(self.seconds / 60, "minute"),
            HOUR..DAY => counted(self.seconds / HOUR, "hour"),
            _ => counted(self.seconds / DAY, "day"),
        }
    }
}

fn step_after(seconds: i64) -> i64 {
    STEPS.into_iter().find(|step| *step > seconds).unwrap_or(seconds * 2)
}

fn formatted(second: i64, format: &str) -> String {
    Timestamp::from_second(second).map(|time| time.strftime(format).to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_merge_to_fit_any_period_and_lose_no_call() {
        let mut chart = Chart::default();
        for minute in 0..7 * 24 * 60 {
            chart.count(Timestamp::from_second(minute * 60).unwrap(), Counts::of(Some("allow"), 1));
        }
        assert_eq!((chart.seconds, chart.bars.len()), (HOUR, 168));
        for time in [Timestamp::MIN, Timestamp::MAX] {
            chart.count(time, Counts::of(Some("block"), 1));
        }
        assert_eq!(chart.totals(), [7 * 24 * 60, 0, 0, 2]);
        assert!(chart.render(&[]).0.len() < 10_000);
    }
}
