use std::fmt::Display;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

use crate::{Address, Error, ErrorKind, Result, Tls};

/// Encrypts connections. It is public only for the health checks in `redbrook-services`.
pub struct Encryptor {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Encryptor {
    /// Fails on certificates or a name that cannot be used.
    pub fn new(tls: &Tls) -> Result<Self> {
        // A named provider, since the process's default is missing or ambiguous in many programs.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly everywhere")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(unusable("the TLS provider"))?
            .with_root_certificates(roots(tls)?);
        let config = match &tls.identity {
            None => builder.with_no_client_auth(),
            Some(identity) => {
                let chain = certificates(&identity.certificate_pem, "the client certificate")?;
                // The parser's own error can quote the key.
                let key = PrivateKeyDer::from_pem_slice(pem_bytes(&identity.key_pem)).map_err(|_| {
                    Error::config("the client key is not an unencrypted private key in PEM form")
                })?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(unusable("the client certificate and key"))?
            }
        };
        let server_name = tls.server_name.as_deref().map(server_name).transpose()?;
        Ok(Self { connector: Arc::new(config).into(), server_name })
    }

    /// Makes the handshake, in which it offers the application protocols in `alpn`.
    pub async fn encrypt(
        &self,
        address: &Address,
        socket: TcpStream,
        alpn: &[&[u8]],
    ) -> Result<TlsStream<TcpStream>> {
        let name = self.server_name.clone().map_or_else(|| server_name(address.host()), Ok)?;
        let alpn = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        self.connector.with_alpn(alpn).connect(name, socket).await.map_err(|error| {
            let refused = error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
            let kind = if refused { ErrorKind::Init } else { ErrorKind::Connect };
            let advice = "check that the port speaks TLS, and the CA and the server name";
            Error::new(kind, format!("the TLS handshake failed: {error}; {advice}"))
        })
    }
}

fn roots(tls: &Tls) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = &tls.ca_pem {
        for certificate in certificates(pem, "the CA")? {
            roots.add(certificate).map_err(unusable("the CA"))?;
        }
    } else {
        let system = rustls_native_certs::load_native_certs();
        roots.add_parsable_certificates(system.certs);
        if roots.is_empty() {
            let causes: String = system.errors.iter().map(|error| format!(" ({error})")).collect();
            return Err(Error::config(format!("this system has no trusted certificates{causes}; give a CA")));
        }
    }
    Ok(roots)
}

fn certificates(pem: &str, what: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem_bytes(pem)).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
    certificates.ok_or_else(|| Error::config(format!("{what} is not a certificate in PEM form")))
}

fn pem_bytes(pem: &str) -> &[u8] {
    pem.trim_start_matches('\u{feff}').as_bytes()
}

fn server_name(name: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned()).map_err(unusable("the TLS server name"))
}

fn unusable<E: Display>(what: &str) -> impl Fn(E) -> Error {
    move |error| Error::config(format!("cannot use {what}: {error}"))
}
