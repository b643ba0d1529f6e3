//! The site's log, as events for the app.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::{Level, Metadata, span};

use crate::error::FedraError;

#[derive(uniffi::Enum)]
pub enum Event {
    /// The device has trained. A private job does not tell the round.
    Trained {
        round: Option<u32>,
    },
    /// It has scored a round's model on its own held-out examples.
    Scored {
        round: u32,
        metric: String,
        value: f64,
    },
    /// Something else, such as what it is waiting for.
    Notice {
        text: String,
    },
    Warning {
        text: String,
    },
}

/// It is called from Fedra's threads, and should return at once. Its errors are ignored.
#[uniffi::export(with_foreign)]
pub trait Listener: Send + Sync {
    fn on_event(&self, event: Event) -> Result<(), FedraError>;
}

pub struct Forward(pub Option<Arc<dyn Listener>>);

impl tracing::Subscriber for Forward {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event() && metadata.target().starts_with("fedra") && *metadata.level() <= Level::INFO
    }

    fn event(&self, event: &tracing::Event) {
        let mut fields = BTreeMap::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            fields.insert(field.name(), format!("{value:?}").trim_matches('"').to_owned());
        });
        let message = fields.remove("message").unwrap_or_default();
        let (round, value) = (
            fields.get("round").and_then(|it| it.parse().ok()),
            fields.get("value").and_then(|it| it.parse().ok()),
        );
        let text =
            fields.iter().fold(message.clone(), |text, (name, value)| format!("{text} {name}={value}"));
        let event = match (&*message, round.zip(value).zip(fields.remove("metric"))) {
            ("trained" | "trained with noise", _) => Event::Trained { round },
            ("scored here", Some(((round, value), metric))) => Event::Scored { round, metric, value },
            _ if *event.metadata().level() <= Level::WARN => Event::Warning { text },
            _ => Event::Notice { text },
        };
        if let Some(listener) = &self.0 {
            _ = listener.on_event(event);
        }
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
