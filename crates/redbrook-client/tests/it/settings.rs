use std::time::Duration;

use redbrook_client::{Address, Client, Config, Credentials, ErrorKind, Outcome, Protocol};

use crate::support::*;

#[test]
fn a_url_gives_seeds_login_database_and_options() {
    let config = config(" Valkey://app:p%40ss/w:rd@one,two:7000,[::1]:7001/3?protocol=2&client_name=a%2Db\n");
    assert_eq!(
        config.seeds,
        [Address::new("one", 6379), Address::new("two", 7000), Address::new("::1", 7001)]
    );
    assert_eq!(config.credentials, Some(Credentials::new("app", "p@ss/w:rd")));
    assert_eq!((config.database, config.protocol), (3, Protocol::Resp2));
    assert_eq!(config.client_name.as_deref(), Some("a-b"));
    assert!(config.tls.is_none() && config.sentinel.is_none());
    assert_eq!(config.seeds[2].to_string(), "[::1]:7001");
}

#[test]
fn a_sentinel_url_names_the_service() {
    let config = config("valkeys+sentinel://:data@one,two/orders/2?sentinel_password=watch&min_replicas=1");
    let sentinel = config.sentinel.unwrap();
    assert_eq!(config.seeds, [Address::new("one", 26379), Address::new("two", 26379)]);
    assert_eq!((sentinel.service.as_str(), config.database, config.min_replicas), ("orders", 2, 1));
    assert_eq!(config.credentials, Some(Credentials::new("default", "data")));
    assert_eq!(sentinel.credentials, Some(Credentials::new("default", "watch")));
    assert!(config.tls.is_some());
}

#[test]
fn a_bad_url_is_explained_and_never_quoted() {
    for (url, advice) in [
        ("localhost:6379", "must start with redis://"),
        ("http://:hunter2@host", "must start with redis://"),
        ("redis://", "a host is empty"),
        ("redis://user:hunter2", "the port"),
        ("redis://host:0", "the port"),
        ("redis://[::1]6379", "the port"),
        ("redis://hunter2@host", ":password@"),
        ("redis://:hunter2?@host", "%3F"),
        ("redis://host/hunter2", "the database"),
        ("redis://host?protocol=4", "2 or 3"),
        ("redis://host?protocol=3&hunter2=1", "option 2 of the URL"),
        ("redis://host?tls_ca=ca.pem", "rediss://"),
        ("rediss://host?tls_ca=no-such.pem", "cannot read no-such.pem"),
        ("rediss://host?tls_cert=Cargo.toml", "together"),
        ("redis://host?sentinel_password=hunter2", "redis+sentinel://"),
        ("redis+sentinel://host/main&sentinel_password=hunter2", "write ? before"),
        ("redis+sentinel://host", "names no service"),
    ] {
        let error = assert_fails(Config::from_url(url), ErrorKind::Config, Outcome::NotSent);
        assert_says(&error, advice);
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn bad_settings_are_refused_by_name() {
    let refusal = |change: fn(&mut Config)| {
        let mut config = config("redis://127.0.0.1:1");
        change(&mut config);
        assert_fails(Client::start(config), ErrorKind::Config, Outcome::NotSent)
    };
    assert_says(&refusal(|config| config.seeds.clear()), "no seeds");
    assert_says(&refusal(|config| config.limits.max_pending = 0), "limits.max_pending");
    assert_says(&refusal(|config| config.limits.max_waiting = 10), "resume_waiting must be less");
    assert_says(&refusal(|config| config.timeouts.call = Duration::ZERO), "timeouts.call");
    assert_says(&refusal(|config| config.retry.reconnect_max = Duration::ZERO), "retry.reconnect_max");
    assert_says(&refusal(|config| config.tcp.keep_alive = Some(Duration::ZERO)), "tcp.keep_alive");
    assert_says(&refusal(|config| config.on_connect.push(command("MULTI"))), "on_connect");
    assert_says(&refusal(|_| {}), "Tokio runtime");
}
