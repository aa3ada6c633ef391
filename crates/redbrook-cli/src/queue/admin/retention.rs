//! The flags that say what a topic keeps.

use std::time::Duration;

use clap::{Args, ValueEnum};
use redbrook::job::parse_duration;
use redbrook::redis::queue::{AfterAck, Retention, TopicSettings};

use crate::exit::Failure;

/// Whatever is left out stays as it is.
#[derive(Args)]
pub(crate) struct Changes {
    /// How many streams it is spread over. The number can only grow [default: one stream]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// Trim each stream to this length, or `none`
    #[arg(long, value_name = "N", value_parser = |text: &str| Limit::read(text, str::parse::<u64>))]
    max_len: Option<Limit<u64>>,
    /// Trim messages older than this, or `none`
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| Limit::read(text, parse_duration))]
    max_age: Option<Limit<Duration>>,
    /// Whether these limits drop messages that a group has not acknowledged [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    drop_unhandled: Option<bool>,
    /// What an acknowledgement does to a message [default: keep]
    #[arg(long, value_name = "WHAT")]
    after_ack: Option<Acknowledged>,
    /// How long a dedupe id is remembered [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    dedupe_for: Option<Duration>,
}

#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

impl<T> Limit<T> {
    fn read<E>(text: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Self, E> {
        (text != "none").then(|| parse(text)).transpose().map(Self)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Acknowledged {
    Keep,
    Delete,
    DeleteWhenAllAcked,
}

impl Changes {
    pub(super) fn apply(&self, settings: &mut TopicSettings) {
        let retention = &mut settings.retention;
        retention.max_len = self.max_len.map_or(retention.max_len, |limit| limit.0);
        retention.max_age = self.max_age.map_or(retention.max_age, |limit| limit.0);
        retention.force = self.drop_unhandled.unwrap_or(retention.force);
        settings.partitions = self.partitions.or(settings.partitions);
        settings.dedupe_for = self.dedupe_for.unwrap_or(settings.dedupe_for);
        settings.after_ack = match self.after_ack {
            None => settings.after_ack,
            Some(Acknowledged::Keep) => AfterAck::Keep,
            Some(Acknowledged::Delete) => AfterAck::Delete,
            Some(Acknowledged::DeleteWhenAllAcked) => AfterAck::DeleteWhenAllAcked,
        };
    }
}

/// The limits of one trim.
#[derive(Args)]
pub(crate) struct Limits {
    /// Trim each stream to this length
    #[arg(long, value_name = "N")]
    max_len: Option<u64>,
    /// Trim messages older than this
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_age: Option<Duration>,
    /// Also drop messages that a group has not acknowledged
    #[arg(long)]
    drop_unhandled: bool,
}

impl Limits {
    /// These limits or, without any, the topic's own.
    pub(super) fn or(&self, own: Retention) -> Result<Retention, Failure> {
        let mut retention = own;
        if self.max_len.is_some() || self.max_age.is_some() {
            (retention.max_len, retention.max_age, retention.force) = (self.max_len, self.max_age, false);
        } else if own.max_len.is_none() && own.max_age.is_none() {
            return Err(Failure::usage("the topic has no limits of its own; give --max-len or --max-age"));
        }
        retention.force |= self.drop_unhandled;
        Ok(retention)
    }
}

pub(super) fn describe(settings: &TopicSettings) -> String {
    let Retention { max_len, max_age, force, .. } = settings.retention;
    let mut parts =
        vec![settings.partitions.map_or("one stream".into(), |count| format!("{count} partitions"))];
    parts.extend(max_len.map(|length| format!("max length {length}")));
    parts.extend(max_age.map(|age| format!("max age {age:?}")));
    parts.push(match (max_len.is_some() || max_age.is_some(), force) {
        (false, _) => "no trimming".into(),
        (true, false) => "never past a group".into(),
        (true, true) => "even if unhandled".into(),
    });
    match settings.after_ack {
        AfterAck::Delete => parts.push("deletes at the first ack".into()),
        AfterAck::DeleteWhenAllAcked => parts.push("deletes when all groups have acknowledged".into()),
        _ => {}
    }
    parts.push(format!("dedupes for {:?}", settings.dedupe_for));
    parts.join(", ")
}
