//! What the `rabbitmq` source and the `rabbitmq` sink have in common.

use redbrook_connectors::rabbitmq::{Exchange, RabbitMq};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::Spanned;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ExchangeType {
    Topic,
    Direct,
    Fanout,
}

/// The broker at `url`, where a topic is an exchange if the file names one, and otherwise a queue.
pub(crate) fn broker(
    url: &Spanned<String>,
    has_exchange: bool,
    kind: Option<Spanned<ExchangeType>>,
) -> Result<RabbitMq, Problem> {
    let rabbit = url.check(|url| RabbitMq::new(url).map_err(Problem::from))?;
    let query = url.split_once('?').unwrap_or_default().1;
    let mut options = query.split('&').map(|option| option.split('=').next().unwrap_or_default());
    if let Some(name) =
        options.find(|name| ["exchange_type", "queue_type", "existing_queue", "binding"].contains(name))
    {
        let help = "use the keys beside `url`: `exchange_type`, `queue_type`, `queue` and `bindings`";
        return Err(url.problem(format!("a job file does not take `{name}` in the URL")).help(help));
    }
    Ok(rabbit.exchange(match (has_exchange, kind) {
        (false, None) => Exchange::none(),
        (false, Some(kind)) => return Err(kind.problem("`exchange_type` needs `exchange`")),
        (true, None) => Exchange::default(),
        (true, Some(kind)) => match *kind {
            ExchangeType::Topic => Exchange::topic(),
            ExchangeType::Direct => Exchange::direct(),
            ExchangeType::Fanout => Exchange::fanout(),
        },
    }))
}

/// The name of an exchange or of a queue.
pub(crate) fn name(name: Spanned<String>) -> Result<String, Problem> {
    match name.len() {
        1..=255 => Ok(name.into_inner()),
        _ => Err(name.problem("a name on RabbitMQ has from 1 to 255 bytes")),
    }
}
