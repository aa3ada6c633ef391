use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::ServerBuilder;

/// A new certificate authority, with a server's and a client's certificate, as PEM files in a scratch folder.
///
/// The server's certificate is for `127.0.0.1` and [`Certificates::SERVER_NAME`].
#[derive(Debug)]
pub struct Certificates {
    folder: TempDir,
}

impl Certificates {
    /// The DNS name in the server's certificate.
    pub const SERVER_NAME: &str = "redbrook.test";

    /// Makes the keys and certificates.
    pub fn generate() -> Self {
        let folder = TempDir::with_prefix("redbrook-tls-").expect("cannot create a scratch folder");
        let certificates = Self { folder };
        certificates.write_all().expect("cannot make certificates");
        certificates
    }

    fn write_all(&self) -> Result<(), Box<dyn std::error::Error>> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Redbrook test authority");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        fs::write(self.path("ca.crt"), authority.pem())?;
        for holder in ["server", "client"] {
            let key = KeyPair::generate()?;
            let names = CertificateParams::new(["127.0.0.1", Self::SERVER_NAME].map(String::from))?;
            fs::write(self.path(&format!("{holder}.crt")), names.signed_by(&key, &authority)?.pem())?;
            fs::write(self.path(&format!("{holder}.key")), key.serialize_pem())?;
        }
        Ok(())
    }

    /// The path of `ca.crt`, `server.crt`, `server.key`, `client.crt` or `client.key`.
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// The options of a URL that trusts the authority and shows the client's certificate.
    pub fn url_options(&self) -> String {
        let files = [("tls_ca", "ca.crt"), ("tls_cert", "client.crt"), ("tls_key", "client.key")];
        files.map(|(option, file)| format!("{option}={}", self.path(file).display())).join("&")
    }
}

impl ServerBuilder {
    /// Serves clients, replicas and cluster peers by TLS, and requires their certificates.
    /// [`Server::query`](crate::Server::query) uses a second, plain port.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls_url_options = Some(certificates.url_options());
        for (option, file) in [("ca-cert", "ca.crt"), ("cert", "server.crt"), ("key", "server.key")] {
            self = self.args([format!("--tls-{option}-file"), certificates.path(file).display().to_string()]);
        }
        self.args(["--tls-replication", "yes", "--tls-cluster", "yes"])
    }
}
