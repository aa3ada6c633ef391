//! A web server as the handler.

use std::time::Duration;

use redbrook::http::Endpoint;
use redbrook::queue::{Outcome, Received};

use super::metadata;
use crate::exit::Failure;

/// Without one, a server that vanished in a request would keep the message for ever.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub(super) fn endpoint(url: &str, headers: &[(String, String)]) -> Result<Endpoint, Failure> {
    // The consumer has the timeout.
    let endpoint = Endpoint::new(url).map_err(|error| error.at("--http"))?.timeout(Duration::MAX);
    let with_headers =
        headers.iter().try_fold(endpoint, |endpoint, (name, value)| endpoint.header(name, value));
    Ok(with_headers.map_err(|error| error.at("--header"))?)
}

pub(super) async fn post(endpoint: &Endpoint, message: &Received) -> Outcome {
    let metadata = metadata::of(message).into_iter();
    let metadata: Vec<_> =
        metadata.filter_map(|(name, value)| Some((format!("redbrook-{name}"), value?))).collect();
    let mut headers = vec![("content-type", content_type(message))];
    headers.extend(metadata.iter().map(|(name, value)| (name.as_str(), value.as_bytes())));
    match endpoint.post(&headers, message.payload().clone()).await {
        Ok(answer) if answer.is_success() => Outcome::ack(),
        Ok(answer) if answer.status >= 400 && !answer.is_transient() => Outcome::reject().because(answer),
        Ok(answer) => answer.retry_after.map_or_else(Outcome::retry, Outcome::retry_after).because(answer),
        Err(error) => Outcome::retry().because(error),
    }
}

fn content_type(message: &Received) -> &[u8] {
    let own = message.message().headers.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let own = own.map(|(_, value)| &value[..]).filter(|value| !value.iter().any(u8::is_ascii_control));
    own.unwrap_or(b"application/octet-stream")
}
