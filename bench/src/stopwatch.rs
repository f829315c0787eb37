//! Adds up the time spent in each of the gate's spans.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// It follows one call at a time. A span's time does not include that of the spans inside it.
#[derive(Clone, Default)]
pub struct Stopwatch(Arc<Mutex<Times>>);

#[derive(Default)]
struct Times {
    /// A span's id is its name's position here, plus one.
    names: Vec<&'static str>,
    /// The spans that have been entered: when, and for how long those inside them have run.
    open: Vec<(Instant, Duration)>,
    totals: HashMap<&'static str, Duration>,
}

impl Stopwatch {
    /// The totals since the last time.
    pub fn take(&self) -> HashMap<&'static str, Duration> {
        std::mem::take(&mut self.0.lock().totals)
    }
}

impl Subscriber for Stopwatch {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("paperclip")
    }

    fn new_span(&self, span: &Attributes) -> Id {
        let (names, name) = (&mut self.0.lock().names, span.metadata().name());
        let position = names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        });
        Id::from_u64(position as u64 + 1)
    }

    fn enter(&self, _: &Id) {
        self.0.lock().open.push((Instant::now(), Duration::ZERO));
    }

    fn exit(&self, span: &Id) {
        let mut times = self.0.lock();
        let name = times.names.get(span.into_u64() as usize - 1).copied();
        if let Some(((entered, inside), name)) = times.open.pop().zip(name) {
            let elapsed = entered.elapsed();
            *times.totals.entry(name).or_default() += elapsed.saturating_sub(inside);
            if let Some((_, inside_parent)) = times.open.last_mut() {
                *inside_parent += elapsed;
            }
        }
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event) {}
}
