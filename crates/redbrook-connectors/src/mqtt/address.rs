use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use redbrook_core::{Error, Result};
use rumqttc::{MqttOptions, TlsConfiguration, Transport};
use url::Url;

use crate::tls::{Files, Verify};

/// The most that the protocol allows. A smaller limit would break the connection at such a message, again and again.
const LARGEST_PACKET: usize = 268_435_455;

/// A broker.
#[derive(Clone)]
pub(super) struct Address {
    host: String,
    port: u16,
    login: Option<(String, String)>,
    tls: Option<Arc<rustls::ClientConfig>>,
}

impl Address {
    pub(super) fn new(url: &str) -> Result<Self> {
        let url =
            Url::parse(url).ok().filter(|url| ["mqtt", "mqtts"].contains(&url.scheme()) && url.has_host());
        let url = url.filter(|url| url.path().len() <= 1);
        let url = url
            .ok_or_else(|| Error::invalid("MQTT's URL must be one such as mqtt://user:password@host:1883"))?;
        let (is_secure, mut files) = (url.scheme() == "mqtts", Files::default());
        for (name, value) in url.query_pairs() {
            *match &*name {
                "tls_ca" if is_secure => &mut files.ca,
                "tls_cert" if is_secure => &mut files.certificate,
                "tls_key" if is_secure => &mut files.key,
                _ => {
                    return Err(Error::invalid(format!(
                        "MQTT's URL has the option {name:?}; only mqtts has any: tls_ca, tls_cert, tls_key"
                    )));
                }
            } = Some(value.into_owned());
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            host: url.host_str().unwrap_or_default().into(),
            port: url.port().unwrap_or(if is_secure { 8883 } else { 1883 }),
            login: (!url.username().is_empty())
                .then(|| (decode(url.username()), decode(url.password().unwrap_or_default()))),
            tls: is_secure
                .then(|| files.config(Verify::Name, ["tls_ca", "tls_cert", "tls_key"]).map(Arc::new))
                .transpose()?,
        })
    }

    /// The session lasts, so that the broker keeps what comes while the job is away, and what it has not committed.
    pub(super) fn options(&self, client_id: &str) -> MqttOptions {
        let mut options = MqttOptions::new(client_id, &self.host, self.port);
        options.set_clean_session(false).set_manual_acks(true).set_keep_alive(Duration::from_secs(30));
        options.set_max_packet_size(LARGEST_PACKET, LARGEST_PACKET);
        if let Some((user, password)) = &self.login {
            options.set_credentials(user, password);
        }
        if let Some(tls) = &self.tls {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls.clone())));
        }
        options
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the MQTT broker at {}:{}", self.host, self.port)
    }
}
