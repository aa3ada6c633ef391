//! What the `kafka` source and the `kafka` sink have in common.

use redbrook_connectors::kafka::{Kafka, KafkaConfig};
use redbrook_sql::problem::Problem;

use crate::yaml::{Entries, Spanned};

/// Checks the URL and the properties, and does no I/O.
pub(crate) fn cluster(url: &Spanned<String>, properties: Entries<String>) -> Result<Kafka, Problem> {
    url.check(|url| {
        let mut config = KafkaConfig::from_url(url)?;
        for (name, value) in properties.0 {
            config = config.set(name.as_str(), value);
        }
        Ok(Kafka::new(config)?)
    })
}

pub(crate) fn topic(name: Spanned<String>) -> Result<String, Problem> {
    name.check(|name| Ok(Kafka::check_topic(name)?))?;
    Ok(name.into_inner())
}
