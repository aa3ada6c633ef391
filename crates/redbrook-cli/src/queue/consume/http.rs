//! A web server as the handler.

use std::error::Error;
use std::time::{Duration, SystemTime};

use redbrook::queue::{Outcome, Received};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode, Url};

use super::metadata;
use crate::exit::Failure;

/// Without one, a server that vanished in a request would keep the message for ever.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5 * 60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// How many of the first bytes of a response go into a cause.
const EXCERPT: usize = 1000;
/// The status has decided, so a body that is slow to come is left.
const BODY_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
}

impl Endpoint {
    pub(super) fn new(url: &str, headers: &[(String, String)]) -> Result<Self, Failure> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Failure::usage("--http takes a URL such as http://localhost:8080/orders"))?;
        let header = |(name, value): &(String, String)| {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            header.ok_or_else(|| {
                Failure::usage(format!("--header: {name:?} or its value has a character that HTTP forbids"))
            })
        };
        let headers = headers.iter().map(header).collect::<Result<_, _>>()?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly everywhere")]
        let provider = rustls::crypto::ring::default_provider();
        // This fails only if the process has a provider already.
        drop(provider.install_default());
        // A redirect could turn the POST into a GET, whose success would acknowledge the message.
        let mut builder =
            Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // So that plain HTTP works on a machine that has no certificates.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.user_agent(concat!("redbrook/", env!("CARGO_PKG_VERSION"))).build();
        let client = client.map_err(|error| Failure::failed(format!("--http: {}", root_cause(&error))))?;
        Ok(Self { client, url, headers })
    }

    pub(super) async fn post(&self, message: &Received) -> Outcome {
        let mut request = self.client.post(self.url.clone()).header(CONTENT_TYPE, content_type(message));
        // Left to itself the client omits a length of 0, which many servers require.
        request = request.header(CONTENT_LENGTH, message.payload().len());
        for (name, value) in metadata::of(message) {
            if let Some(value) = value {
                request = request.header(format!("redbrook-{name}"), value);
            }
        }
        match request.headers(self.headers.clone()).body(message.payload().clone()).send().await {
            Ok(response) => judge(response).await,
            Err(error) => {
                // The rest of the URL may hold a secret.
                let server = self.url.origin().ascii_serialization();
                Outcome::retry()
                    .because(format_args!("no answer from {server}: {}", root_cause(&error.without_url())))
            }
        }
    }
}

fn content_type(message: &Received) -> HeaderValue {
    let own = message.message().headers.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let own = own.and_then(|(_, value)| HeaderValue::from_bytes(value).ok());
    own.unwrap_or(HeaderValue::from_static("application/octet-stream"))
}

async fn judge(response: Response) -> Outcome {
    let status = response.status();
    let delay = response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value, SystemTime::now()));
    // A connection can be used again only once its response has been read.
    let body = excerpt(response).await;
    let is_passing = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let outcome = match status {
        _ if status.is_success() => return Outcome::ack(),
        _ if status.is_client_error() && !is_passing => Outcome::reject(),
        _ => delay.map_or_else(Outcome::retry, Outcome::retry_after),
    };
    match String::from_utf8_lossy(&body).trim() {
        "" => outcome.because(format_args!("the server answered {status}")),
        body => outcome.because(format_args!("the server answered {status}: {body}")),
    }
}

async fn excerpt(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    let read = async {
        while body.len() <= EXCERPT
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend(chunk);
        }
    };
    tokio::time::timeout(BODY_TIMEOUT, read).await.ok();
    body.truncate(EXCERPT);
    body
}

/// Seconds or a date. Anything else leaves it to the backoff.
fn retry_after(value: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let value = value.to_str().ok()?.trim();
    let delay = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(delay.min(LONGEST_RETRY_AFTER))
}

/// The outer errors say only that a request failed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_a_day() {
        let now = httpdate::parse_http_date("Wed, 01 May 2024 10:00:00 GMT").unwrap();
        let cases = [
            ("120", Some(120)),
            ("18446744073709551615", Some(86_400)),
            ("Wed, 01 May 2024 10:00:30 GMT", Some(30)),
            ("Wed, 01 May 2024 09:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ];
        for (text, seconds) in cases {
            assert_eq!(
                retry_after(&HeaderValue::from_static(text), now),
                seconds.map(Duration::from_secs),
                "{text}"
            );
        }
    }
}
