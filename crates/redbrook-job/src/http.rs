//! What the `http` source and sink and the `elasticsearch` sink have in common.

use redbrook_connectors::http::Endpoint;
use redbrook_sql::problem::Problem;

use crate::duration::Duration;
use crate::scope::Scope;
use crate::yaml::{Entries, Spanned};

pub(crate) fn endpoint(
    url: &Spanned<String>,
    headers: &Entries<String>,
    timeout: Option<&Spanned<Duration>>,
    tls_ca: Option<&String>,
    scope: &Scope,
) -> Result<Endpoint, Problem> {
    let mut endpoint = url.check(|url| match tls_ca {
        Some(path) => Ok(Endpoint::with_ca(url, &scope.folder.join(path).to_string_lossy())?),
        None => Ok(Endpoint::new(url)?),
    })?;
    for (name, value) in &headers.0 {
        endpoint = name.check(|name| Ok(endpoint.header(name, value)?))?;
    }
    Ok(match timeout {
        Some(timeout) => endpoint.timeout(timeout.above_zero()?),
        None => endpoint,
    })
}
