//! URLs with several hosts are outside the standard, so they are taken apart here. No error quotes the URL:
//! in a mistyped one, any part could be the password.

use percent_encoding::percent_decode_str;

use crate::{Address, Config, Credentials, Error, Identity, Protocol, Result, Sentinel, Tls};

const OPTIONS: &str = "protocol, client_name, min_replicas, sentinel_username, sentinel_password, \
                       tls_ca, tls_cert, tls_key and tls_server_name";

pub(super) fn parse(url: &str) -> Result<Config> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let plain_scheme = scheme.strip_suffix("+sentinel");
    let tls = match plain_scheme.unwrap_or(&scheme) {
        "redis" | "valkey" => None,
        "rediss" | "valkeys" => Some(Tls::default()),
        _ => {
            return Err(Error::config(
                "the URL must start with redis://, rediss://, valkey://, valkeys:// or redis+sentinel://",
            ));
        }
    };
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    if login.contains('?') {
        return Err(Error::config(
            "the URL is ambiguous: write ? in a password as %3F, and @ in an option as %40",
        ));
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    if rest.contains('=') {
        // It would pass for part of a host or service, which errors do quote.
        return Err(Error::config("the URL has an = before its options; write ? before the first option"));
    }
    let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));

    let default_port = if plain_scheme.is_some() { 26379 } else { 6379 };
    let seeds = hosts.split(',').map(|host| Address::parse(host, default_port));
    let mut config = Config::new(seeds.collect::<Result<Vec<_>>>()?);
    config.tls = tls;
    config.credentials = credentials(login)?;

    let mut database = path.trim_end_matches('/');
    if plain_scheme.is_some() {
        let service;
        (service, database) = database.split_once('/').unwrap_or((database, ""));
        if service.is_empty() {
            return Err(Error::config(
                "the URL names no service; write redis+sentinel://host:26379/mymaster",
            ));
        }
        config.sentinel = Some(Sentinel::new(text(service)?));
    }
    if !database.is_empty() {
        config.database = number(database, "the database in the URL")?;
    }
    apply_options(&mut config, query)?;
    Ok(config)
}

fn credentials(login: &str) -> Result<Option<Credentials>> {
    match login.split_once(':') {
        Some((username, password)) => Ok(Some(login_as(username, password)?)),
        None if login.is_empty() => Ok(None),
        None => Err(Error::config("the URL has no colon before its @; write user:password@ or :password@")),
    }
}

fn login_as(username: &str, password: &str) -> Result<Credentials> {
    let username = if username.is_empty() { "default".into() } else { text(username)? };
    Ok(Credentials::new(username, percent_decode_str(password).collect::<Vec<_>>()))
}

fn apply_options(config: &mut Config, query: &str) -> Result<()> {
    let (mut certificate, mut key, mut sentinel_username, mut sentinel_password) = (None, None, None, None);
    for (index, option) in query.split('&').filter(|option| !option.is_empty()).enumerate() {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        match (name, &mut config.tls) {
            ("protocol", _) => config.protocol = protocol(value)?,
            ("client_name", _) => config.client_name = Some(text(value)?),
            ("min_replicas", _) => config.min_replicas = number(value, name)?,
            ("sentinel_username", _) => sentinel_username = Some(value),
            ("sentinel_password", _) => sentinel_password = Some(value),
            ("tls_ca", Some(tls)) => tls.ca_pem = Some(read_file(name, value)?),
            ("tls_cert", Some(_)) => certificate = Some(read_file(name, value)?),
            ("tls_key", Some(_)) => key = Some(read_file(name, value)?),
            ("tls_server_name", Some(tls)) => tls.server_name = Some(text(value)?),
            ("tls_ca" | "tls_cert" | "tls_key" | "tls_server_name", None) => {
                return Err(Error::config(format!("{name} needs TLS; start the URL with rediss://")));
            }
            _ => return Err(Error::config(format!("option {} of the URL is none of {OPTIONS}", index + 1))),
        }
    }
    match (certificate, key, &mut config.tls) {
        (Some(certificate), Some(key), Some(tls)) => tls.identity = Some(Identity::new(certificate, key)),
        (None, None, _) => {}
        _ => return Err(Error::config("tls_cert and tls_key must be given together")),
    }
    match (sentinel_username, sentinel_password, &mut config.sentinel) {
        (None, None, _) => {}
        (username, Some(password), Some(sentinel)) => {
            sentinel.credentials = Some(login_as(username.unwrap_or_default(), password)?);
        }
        (_, None, Some(_)) => return Err(Error::config("sentinel_username needs sentinel_password")),
        (_, _, None) => return Err(Error::config("sentinel options need a redis+sentinel:// URL")),
    }
    Ok(())
}

fn protocol(value: &str) -> Result<Protocol> {
    match value {
        "2" | "resp2" => Ok(Protocol::Resp2),
        "3" | "resp3" => Ok(Protocol::Resp3),
        _ => Err(Error::config("protocol must be 2 or 3")),
    }
}

fn number<T: std::str::FromStr>(value: &str, what: &str) -> Result<T> {
    value.parse().map_err(|_| Error::config(format!("{what} must be a whole number, such as 0")))
}

fn text(encoded: &str) -> Result<String> {
    let decoded = percent_decode_str(encoded).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::config("a percent-encoded name in the URL is not UTF-8"))
}

fn read_file(option: &str, path: &str) -> Result<String> {
    let path = text(path)?;
    std::fs::read_to_string(&path).map_err(|error| {
        Error::config(format!("cannot read {path}, the PEM file named by {option}: {error}"))
    })
}
