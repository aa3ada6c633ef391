use std::fmt;

/// A user and password. `Debug` hides the password.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub(crate) username: String,
    pub(crate) password: Vec<u8>,
}

impl Credentials {
    /// An ACL user. A server with only `requirepass` knows the user `default`.
    pub fn new(username: impl Into<String>, password: impl Into<Vec<u8>>) -> Self {
        Self { username: username.into(), password: password.into() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("username", &self.username).finish_non_exhaustive()
    }
}

/// TLS settings. Using them needs the cargo feature `tls`, which is on by default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls {
    /// The certificates to trust, as PEM, in place of the system's.
    pub ca_pem: Option<String>,
    /// The certificate to show to the server.
    pub identity: Option<Identity>,
    /// The name to expect in every server's certificate, in place of its host. It helps where a cluster
    /// announces IP addresses.
    pub server_name: Option<String>,
}

/// A client certificate with its key. `Debug` hides the key.
#[derive(Clone)]
#[non_exhaustive]
pub struct Identity {
    /// The certificate, then any intermediates, as PEM.
    pub certificate_pem: String,
    /// The unencrypted private key, as PEM.
    pub key_pem: String,
}

impl Identity {
    /// An identity from the text of two PEM files.
    pub fn new(certificate_pem: impl Into<String>, key_pem: impl Into<String>) -> Self {
        Self { certificate_pem: certificate_pem.into(), key_pem: key_pem.into() }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}
