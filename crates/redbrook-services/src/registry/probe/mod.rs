mod protocols;

use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use hyper::http::uri::PathAndQuery;
use redbrook_client::{Encryptor, Tls};
use redbrook_core::{Cause, Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::{HealthCheck, Instance};

/// The built-in [`HealthCheck`]. It goes by each instance's protocol, on a new connection each time.
///
/// | Protocol | With TLS | Passes when |
/// |---|---|---|
/// | `http` | `https` | A `GET` of the path gives a 2xx status. Redirects are not followed |
/// | `ws` | `wss` | The WebSocket handshake at the path succeeds |
/// | `grpc` | `grpcs` | `grpc.health.v1.Health/Check` answers `SERVING` |
/// | `udp` | | A datagram is answered |
/// | `tcp`, or any other | `tls` | The connection opens |
///
/// An instance's metadata entries `health.path` and `health.service` take the place of [`path`](Self::path) and
/// [`grpc_service`](Self::grpc_service).
#[derive(Clone)]
pub struct Probe {
    path: String,
    grpc_service: String,
    datagram: Vec<u8>,
    /// Made on first use, since a system without trusted certificates can still run plain checks.
    encryptor: Arc<OnceLock<redbrook_client::Result<Encryptor>>>,
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl Default for Probe {
    fn default() -> Self {
        Self {
            path: "/health".into(),
            grpc_service: String::new(),
            datagram: b"ping".into(),
            encryptor: Arc::default(),
        }
    }
}

impl Probe {
    /// The path, with any query, for HTTP and WebSocket. The default is `/health`.
    pub fn path(self, path: &str) -> Result<Self> {
        parse_path(path)?;
        Ok(Self { path: path.into(), ..self })
    }

    /// The service to ask a gRPC server about. The default, the empty name, means the whole server.
    #[must_use]
    pub fn grpc_service(self, name: impl Into<String>) -> Self {
        Self { grpc_service: name.into(), ..self }
    }

    /// What to send by UDP. The default is `ping`.
    #[must_use]
    pub fn datagram(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { datagram: bytes.into(), ..self }
    }

    /// Whom to trust, which name to expect and which certificate to show. By default the system's authorities are
    /// trusted, and the certificate must name the instance's host.
    pub fn tls(self, tls: &Tls) -> Result<Self> {
        let encryptor = Encryptor::new(tls).map_err(Error::invalid)?;
        Ok(Self { encryptor: Arc::new(Ok(encryptor).into()), ..self })
    }

    async fn connect(
        &self,
        instance: &Instance,
        tls: bool,
        alpn: &[&[u8]],
    ) -> Result<Box<dyn Connection>, Cause> {
        let address = instance.address();
        let socket = TcpStream::connect((address.host(), address.port()))
            .await
            .map_err(|error| format!("cannot connect to {address}: {error}"))?;
        if !tls {
            return Ok(Box::new(socket));
        }
        let encryptor = self.encryptor.get_or_init(|| Encryptor::new(&Tls::default()));
        Ok(Box::new(encryptor.as_ref().map_err(Clone::clone)?.encrypt(&address, socket, alpn).await?))
    }
}

#[async_trait]
impl HealthCheck for Probe {
    async fn check(&self, instance: &Instance) -> Result<(), Cause> {
        let setting = |key: &str, default| instance.metadata.get(key).unwrap_or(default);
        let path = || parse_path(setting("health.path", &self.path));
        let (address, protocol) = (instance.address(), instance.protocol.as_str());
        let tls = matches!(protocol, "https" | "wss" | "grpcs" | "tls");
        match protocol {
            "http" | "https" => {
                protocols::http(self.connect(instance, tls, &[b"http/1.1"]).await?, &address, path()?).await
            }
            "ws" | "wss" => {
                protocols::websocket(self.connect(instance, tls, &[b"http/1.1"]).await?, &address, path()?)
                    .await
            }
            "grpc" | "grpcs" => {
                let service = setting("health.service", &self.grpc_service);
                protocols::grpc(self.connect(instance, tls, &[b"h2"]).await?, &address, tls, service).await
            }
            "udp" => protocols::udp(&address, &self.datagram).await,
            _ => self.connect(instance, tls, &[]).await.map(drop),
        }
    }
}

impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Probe").field("path", &self.path).finish_non_exhaustive()
    }
}

fn parse_path(path: &str) -> Result<PathAndQuery> {
    path.parse().ok().filter(|_| path.starts_with('/')).ok_or_else(|| {
        Error::invalid(format!(
            "the health path {path:?} is not a URL's path; start it with /, and encode spaces"
        ))
    })
}
