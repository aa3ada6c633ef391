//! What the libraries log, as plain lines or as JSON.

use std::fmt::{Debug, Display};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, ValueEnum};
use redbrook::Timestamp;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

use crate::terminal;

static ARE_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct Flags {
    /// How standard error is written
    #[arg(long, global = true, value_name = "FORMAT", env = "REDBROOK_LOG_FORMAT", default_value = "text")]
    log_format: Format,
    /// The least important of Redbrook's own logs to show: error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", env = "REDBROOK_LOG_LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Flags {
    pub(crate) fn show(self) {
        ARE_JSON.store(self.log_format == Format::Json, Ordering::Relaxed);
        // In plain text, only the crates that speak to a person say more than warnings unasked.
        let (chosen, quiet) = (self.log_level, self.log_level.min(Level::WARN));
        let own =
            ["redbrook_control", "redbrook_flow", "redbrook_job", "redbrook_services", "redbrook_queue"]
                .map(|target| (target, chosen));
        let shown = Targets::new().with_default(quiet).with_targets(own);
        let shown =
            shown.with_target("redbrook", if are_json() || chosen > Level::INFO { chosen } else { quiet });
        // It warns of each returned message, which is reported as an error anyway.
        let shown = shown.with_target("lapin::returned_messages", Level::ERROR);
        // It logs each refusal as an error, also one that only answers whether a queue exists or a lock is free.
        let refusals = if chosen > Level::INFO { LevelFilter::WARN } else { LevelFilter::OFF };
        let shown = shown.with_target("lapin::channel", refusals);
        tracing_subscriber::registry().with(Lines.with_filter(shown)).init();
    }
}

pub(crate) fn are_json() -> bool {
    ARE_JSON.load(Ordering::Relaxed)
}

/// Says something of this importance.
pub(crate) fn write(level: Level, message: impl Display) {
    match level {
        _ if are_json() => write_json(level, message, Map::new()),
        Level::ERROR => terminal::say(format_args!("error: {message}")),
        Level::WARN => terminal::say(format_args!("warning: {message}")),
        _ => terminal::say(message),
    }
}

pub(crate) fn write_json(level: Level, message: impl Display, mut fields: Map<String, Value>) {
    fields.insert("time".into(), Timestamp::now().to_string().into());
    fields.insert("level".into(), level.as_str().to_lowercase().into());
    fields.insert("message".into(), terminal::without_secrets(message).into());
    terminal::write_line(&Value::Object(fields).to_string());
}

struct Lines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        if let Some(span) = context.span(id).filter(|_| are_json()) {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            span.extensions_mut().insert(fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let (mut fields, level) = (Fields::default(), *event.metadata().level());
        for span in context.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            fields.0.extend(span.extensions().get::<Fields>().into_iter().flat_map(|own| own.0.clone()));
        }
        event.record(&mut fields);
        let message = fields.0.remove("message").unwrap_or_default();
        let message = message.as_str().unwrap_or_default();
        if are_json() {
            fields.0.insert("target".into(), event.metadata().target().into());
            return write_json(level, message, fields.0);
        }
        let details =
            fields.0.iter().map(|(name, value)| format!(" ({name}: {})", value.as_str().unwrap_or_default()));
        write(level, terminal::escape_controls(&format!("{message}{}", details.collect::<String>()), &[]));
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().into(), terminal::without_secrets(value).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
