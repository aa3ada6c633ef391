use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use redbrook_core::{Error, Result};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};

use crate::causes::{is_tls_fault, root_cause};
use crate::tls::{Files, Verify};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
/// How many of the first bytes of a response go into a cause.
const EXCERPT: usize = 1000;
/// The status has decided, so a body that is slow to come is left.
const EXCERPT_TIMEOUT: Duration = Duration::from_secs(1);
const LARGEST_BODY: usize = 64 << 20;

/// A URL, and how to call it. It prints as the URL's origin, since the rest may be secret. It uses no proxy.
#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    pub(crate) url: Url,
    headers: HeaderMap,
    timeout: Duration,
}

/// What a server made of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The status code.
    pub status: u16,
    /// The wait that `Retry-After` asks for, up to a day.
    pub retry_after: Option<Duration>,
    /// The start of the body.
    pub excerpt: String,
}

impl Endpoint {
    /// Takes an `http` or `https` URL. A user and a password in it are sent as basic authentication.
    pub fn new(url: &str) -> Result<Self> {
        Self::with(url, None)
    }

    /// [`new`](Self::new), for a server whose certificate is from an authority in the PEM file at `ca`.
    pub fn with_ca(url: &str, ca: &str) -> Result<Self> {
        Self::with(url, Some(ca.into()))
    }

    fn with(url: &str, ca: Option<String>) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::invalid("the URL must be one such as http://localhost:8080/orders"))?;
        // Plain HTTP works on a machine that has no certificates.
        let verify = match (url.scheme(), &ca) {
            ("https", _) => Verify::Name,
            (_, None) => Verify::Nothing,
            (_, Some(_)) => return Err(Error::invalid("`tls_ca` needs a URL that starts with https")),
        };
        let tls = Files { ca, ..Files::default() }.config(verify, ["tls_ca", "", ""])?;
        // A redirect could turn a POST into a GET, or take the headers' secrets elsewhere.
        let builder = Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(CONNECT_TIMEOUT);
        let builder = builder
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("redbrook/", env!("CARGO_PKG_VERSION")));
        let client = builder.build().map_err(|error| Error::failed(root_cause(&error)))?;
        Ok(Self { client, url, headers: HeaderMap::new(), timeout: Duration::from_secs(30) })
    }

    /// Adds a header to every request, in place of any of its name that the request would have.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let (name, mut value) = header(name, value.as_bytes())?;
        value.set_sensitive(true);
        self.headers.append(name, value);
        Ok(self)
    }

    /// The longest that a request may take. Default: 30 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Posts once. Only the lack of an answer is an error.
    pub async fn post(&self, headers: &[(&str, &[u8])], body: Bytes) -> Result<Answer> {
        Ok(Answer::of(self.send(Method::POST, self.url.clone(), headers, body).await?).await)
    }

    pub(crate) async fn send(
        &self,
        method: Method,
        url: Url,
        headers: &[(&str, &[u8])],
        body: Bytes,
    ) -> Result<Response> {
        let has_body = method != Method::GET;
        let mut request: RequestBuilder = self.client.request(method, url).timeout(self.timeout);
        for (name, value) in headers {
            let (name, value) = header(name, value)?;
            request = request.header(name, value);
        }
        if has_body {
            // Left to itself the client omits a length of 0, which many servers require.
            request = request.header(CONTENT_LENGTH, body.len()).body(body);
        }
        request.headers(self.headers.clone()).send().await.map_err(|error| self.unanswered(error))
    }

    /// The whole of a response's body.
    pub(crate) async fn body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unanswered(error))? {
            body.extend(chunk);
            if body.len() > LARGEST_BODY {
                return Err(Error::failed(format!(
                    "{self} has sent over 64 MiB in one answer; ask it for smaller pages"
                )));
            }
        }
        Ok(body)
    }

    fn unanswered(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let message = format!("no answer from {self}: {}", root_cause(&error));
        if is_tls_fault(&error) { Error::failed(message) } else { Error::unavailable(message) }
    }
}

fn header(name: &str, value: &[u8]) -> Result<(HeaderName, HeaderValue)> {
    let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value).ok());
    header.ok_or_else(|| {
        Error::invalid(format!("the header {name:?} or its value has a character that HTTP forbids"))
    })
}

impl Answer {
    pub(crate) async fn of(mut response: Response) -> Self {
        let status = response.status().as_u16();
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| retry_after(value, SystemTime::now()));
        // A connection can be used again only once its response has been read.
        let mut body = Vec::new();
        let read = async {
            while body.len() <= EXCERPT
                && let Ok(Some(chunk)) = response.chunk().await
            {
                body.extend(chunk);
            }
        };
        tokio::time::timeout(EXCERPT_TIMEOUT, read).await.ok();
        body.truncate(EXCERPT);
        Self { status, retry_after, excerpt: String::from_utf8_lossy(&body).trim().into() }
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the same request may fare better later: 408, 429 or 5xx.
    pub fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 429 | 500..)
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = StatusCode::from_u16(self.status)
            .map_or_else(|_| self.status.to_string(), |known| known.to_string());
        write!(
            f,
            "the server answered {status}{}{}",
            if self.excerpt.is_empty() { "" } else { ": " },
            self.excerpt
        )
    }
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

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.to_string()).finish()
    }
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
