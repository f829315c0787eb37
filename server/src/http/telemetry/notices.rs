//! Puts the `tracing` events of Paperclip's own code into the log.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::log::{Event, Level, Log};

struct Notices(Arc<Log>);

/// The hint spares the gate's steps, which are below it, all but one comparison.
pub(super) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(log: &Arc<Log>) -> impl Layer<S> + use<S> {
    let is_wanted = |what: &Metadata| what.is_event() && is_ours(what) && *what.level() <= LevelFilter::INFO;
    Notices(Arc::clone(log)).with_filter(filter_fn(is_wanted).with_max_level_hint(LevelFilter::INFO))
}

/// A library's spans and events may quote what passes through it.
pub(super) fn is_ours(what: &Metadata) -> bool {
    what.target().starts_with("paperclip")
}

impl<S: Subscriber> Layer<S> for Notices {
    fn on_event(&self, event: &tracing::Event, _: Context<S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let level = match *event.metadata().level() {
            tracing::Level::ERROR => Level::Error,
            tracing::Level::WARN => Level::Warn,
            _ => Level::Info,
        };
        self.0.add(level, Event::Notice(fields.0));
    }
}

#[derive(Default)]
struct Fields(BTreeMap<&'static str, String>);

impl tracing::field::Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.0.insert(field.name(), format!("{value:?}"));
    }
}
