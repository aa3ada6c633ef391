use std::fmt::Display;
use std::sync::Arc;

use lapin::tcp::RustlsConnector;
use redbrook_core::{Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// As the URL gives them. All but the name are paths of PEM files.
#[derive(Default, PartialEq)]
pub(super) struct TlsOptions {
    pub(super) ca: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
    pub(super) server_name: Option<String>,
}

/// Made here, since lapin's own would trust the system's authorities beside a given one.
pub(super) struct Tls {
    pub(super) connector: RustlsConnector,
    pub(super) server_name: Option<String>,
}

impl Tls {
    pub(super) fn new(TlsOptions { ca, certificate, key, server_name }: TlsOptions) -> Result<Self> {
        let mut trusted = RootCertStore::empty();
        let authorities = match &ca {
            Some(path) => chain("tls_ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        if trusted.add_parsable_certificates(authorities).0 == 0 {
            return Err(Error::invalid(
                "there is no authority to check RabbitMQ by; name its CA with tls_ca",
            ));
        }
        #[allow(deprecated, reason = "ring is the provider of all of Redbrook")]
        let ring = Arc::new(rustls::crypto::ring::default_provider());
        let versions = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions();
        let client = versions.map_err(Error::failed)?.with_root_certificates(trusted);
        let config = match (certificate, key) {
            (None, None) => client.with_no_client_auth(),
            (Some(certificate), Some(path)) => {
                let key = PrivateKeyDer::from_pem_slice(&read("tls_key", &path)?);
                let key =
                    key.map_err(|_| unusable("tls_key", &path, "it holds no unencrypted key in PEM form"))?;
                let config = client.with_client_auth_cert(chain("tls_cert", &certificate)?, key);
                config.map_err(|error| unusable("tls_key", &path, error))?
            }
            _ => return Err(Error::invalid("RabbitMQ's URL needs both of tls_cert and tls_key, or neither")),
        };
        Ok(Self { connector: config.into(), server_name })
    }
}

fn chain(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(&read(option, path)?).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(unusable(option, path, "it holds no certificate in PEM form")),
    }
}

fn read(option: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| unusable(option, path, error))
}

fn unusable(option: &str, path: &str, cause: impl Display) -> Error {
    Error::invalid(format!("cannot use {path} as {option}: {cause}"))
}
