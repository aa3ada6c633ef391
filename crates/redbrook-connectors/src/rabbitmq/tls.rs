use lapin::tcp::RustlsConnector;
use redbrook_core::Result;

use crate::tls::{Files, Verify};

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
        let config =
            Files { ca, certificate, key }.config(Verify::Name, ["tls_ca", "tls_cert", "tls_key"])?;
        Ok(Self { connector: config.into(), server_name })
    }
}
