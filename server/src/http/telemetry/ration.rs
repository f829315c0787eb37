//! Bounds the lines that are logged for requests which no caller's rate bounds, so that they cannot fill a disk.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);
const MOST_IN_A_PERIOD: u64 = 100;

/// By status, so that a flood of one kind hides no other.
#[derive(Default)]
pub(super) struct Ration(Mutex<BTreeMap<u16, Period>>);

struct Period {
    began: Instant,
    requests: u64,
}

impl Ration {
    /// If this request gets a line, gives how many have had none since the last that did.
    pub(super) fn take(&self, status: u16, now: Instant) -> Option<u64> {
        let mut periods = self.0.lock();
        let period = periods.entry(status).or_insert(Period { began: now, requests: 0 });
        if now.duration_since(period.began) >= PERIOD {
            let ended = std::mem::replace(period, Period { began: now, requests: 1 });
            return Some(ended.requests.saturating_sub(MOST_IN_A_PERIOD));
        }
        period.requests += 1;
        (period.requests <= MOST_IN_A_PERIOD).then_some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_period_says_how_many_were_left_out() {
        let (ration, now) = (Ration::default(), Instant::now());
        assert_eq!((0..107).filter_map(|_| ration.take(404, now)).count(), 100);
        assert_eq!([(); 2].map(|()| ration.take(404, now + PERIOD)), [Some(7), Some(0)]);
    }
}
