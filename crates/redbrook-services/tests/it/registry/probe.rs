//! Each built-in check against a real server of its kind, plain and behind TLS.

use std::convert::Infallible;
use std::fs;
use std::sync::Arc;

use futures_util::StreamExt;
use hyper::server::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use redbrook_client::Tls;
use redbrook_core::ErrorKind::Invalid;
use redbrook_services::registry::{HealthCheck, InstanceBuilder, Probe};
use redbrook_testkit::{Certificates, Server};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UdpSocket};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{self, ServerConfig};
use tonic_health::ServingStatus;

use super::*;
use crate::support::assert_error;

#[derive(Clone, Copy)]
enum Kind {
    Http,
    WebSocket,
    Grpc,
}

/// A server's own errors show as the probe's.
async fn speak(kind: Kind, connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
    match kind {
        Kind::Http => {
            let answer = hyper::service::service_fn(async |request: Request<_>| {
                let status = match request.uri().to_string().as_str() {
                    "/health" | "/ready?deep=1" => 200,
                    "/moved" => 302,
                    _ => 503,
                };
                let response = Response::builder().status(status).header("location", "/health");
                Ok::<_, Infallible>(response.body(String::new()).unwrap())
            });
            drop(http1::Builder::new().serve_connection(TokioIo::new(connection), answer).await);
        }
        Kind::WebSocket => {
            if let Ok(socket) = tokio_tungstenite::accept_async(connection).await {
                socket.count().await;
            }
        }
        Kind::Grpc => {
            let (reporter, service) = tonic_health::server::health_reporter();
            reporter.set_service_status("shop.Broken", ServingStatus::NotServing).await;
            let server = http2::Builder::new(TokioExecutor::new());
            drop(server.serve_connection(TokioIo::new(connection), TowerToHyperService::new(service)).await);
        }
    }
}

async fn serve(kind: Kind, certificates: Option<&Certificates>) -> u16 {
    let acceptor = certificates.map(|certificates| {
        let chain = vec![CertificateDer::from_pem_file(certificates.path("server.crt")).unwrap()];
        let key = PrivateKeyDer::from_pem_file(certificates.path("server.key")).unwrap();
        #[allow(deprecated, reason = "ring is the provider that Redbrook uses")]
        let builder = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(chain, key).unwrap();
        config.alpn_protocols = vec![if matches!(kind, Kind::Grpc) { "h2" } else { "http/1.1" }.into()];
        TlsAcceptor::from(Arc::new(config))
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let (socket, _) = listener.accept().await.unwrap();
            let Some(acceptor) = &acceptor else {
                tokio::spawn(speak(kind, socket));
                continue;
            };
            match acceptor.accept(socket).await {
                // As gRPC servers do, refuse a client that names no protocol.
                Ok(stream) if stream.get_ref().1.alpn_protocol().is_some() => {
                    drop(tokio::spawn(speak(kind, stream)))
                }
                _ => {}
            }
        }
    });
    port
}

struct Bench {
    registry: Registry,
    certificates: Certificates,
    server: Server,
}

impl Bench {
    async fn new() -> Self {
        let server = Server::start();
        Self { registry: registry_at(&server.url()).await, certificates: Certificates::generate(), server }
    }

    fn tls(&self) -> Tls {
        let mut tls = Tls::default();
        tls.ca_pem = Some(fs::read_to_string(self.certificates.path("ca.crt")).unwrap());
        tls
    }

    fn probe(&self) -> Probe {
        Probe::default().tls(&self.tls()).unwrap()
    }

    fn instance(&self, protocol: &str, port: u16) -> InstanceBuilder {
        self.registry.instance("orders", port).id("a").protocol(protocol)
    }

    /// Asserts that the outcome, `passed` or the failure, has `expected` in it.
    async fn expect(&self, probe: &Probe, instance: InstanceBuilder, expected: &str) {
        instance.register_permanent().await.unwrap();
        let instance = &self.registry.discover("orders").all().await.unwrap()[0];
        let outcome =
            soon(probe.check(instance)).await.map_or_else(|cause| cause.to_string(), |()| "passed".into());
        assert!(outcome.contains(expected), "{}: {outcome}", instance.protocol);
    }
}

#[tokio::test]
async fn http_passes_on_2xx_alone() {
    let bench = Bench::new().await;
    for (protocol, certificates) in [("http", None), ("https", Some(&bench.certificates))] {
        let (port, probe) = (serve(Kind::Http, certificates).await, bench.probe());
        let instance = || bench.instance(protocol, port);
        bench.expect(&probe, instance(), "passed").await;
        let probe = probe.path("/down").unwrap();
        bench.expect(&probe, instance(), "GET /down gave 503").await;
        bench.expect(&probe, instance().metadata("health.path", "/ready?deep=1"), "passed").await;
        bench.expect(&probe, instance().metadata("health.path", "/moved"), "gave 302").await;
        bench.expect(&probe, instance().metadata("health.path", "/a b\r\n"), "not a URL's path").await;
    }
    assert_error(Probe::default().path("health"), Invalid, &["start it with /"]);
}

#[tokio::test]
async fn websocket_needs_the_handshake() {
    let bench = Bench::new().await;
    for (protocol, certificates) in [("ws", None), ("wss", Some(&bench.certificates))] {
        for (kind, expected) in [(Kind::WebSocket, "passed"), (Kind::Http, "handshake at /health failed")] {
            bench
                .expect(&bench.probe(), bench.instance(protocol, serve(kind, certificates).await), expected)
                .await;
        }
    }
}

#[tokio::test]
async fn grpc_needs_the_service_to_be_serving() {
    let bench = Bench::new().await;
    for (protocol, certificates) in [("grpc", None), ("grpcs", Some(&bench.certificates))] {
        let (port, probe) = (serve(Kind::Grpc, certificates).await, bench.probe());
        let instance = || bench.instance(protocol, port);
        bench.expect(&probe, instance(), "passed").await;
        bench.expect(&probe, instance().metadata("health.service", "shop.Broken"), "NOT_SERVING").await;
        bench.expect(&probe.grpc_service("shop.Unknown"), instance(), "NotFound").await;
    }
    bench
        .expect(&bench.probe(), bench.instance("grpc", serve(Kind::Http, None).await), "the gRPC check gave")
        .await;
}

#[tokio::test]
async fn tls_checks_the_authority_and_the_name() {
    let bench = Bench::new().await;
    let (plain, secure) = (serve(Kind::Http, None).await, serve(Kind::Http, Some(&bench.certificates)).await);
    bench.expect(&bench.probe(), bench.instance("tls", secure), "passed").await;
    bench.expect(&bench.probe(), bench.instance("tls", plain), "handshake failed").await;
    bench.expect(&Probe::default(), bench.instance("https", secure), "certificate").await;
    for (name, expected) in [(Certificates::SERVER_NAME, "passed"), ("other.test", "not valid for name")] {
        let mut tls = bench.tls();
        tls.server_name = Some(name.into());
        bench.expect(&Probe::default().tls(&tls).unwrap(), bench.instance("https", secure), expected).await;
    }
}

#[tokio::test]
async fn udp_needs_an_answer() {
    let bench = Bench::new().await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let port = socket.local_addr().unwrap().port();
    tokio::spawn(async move {
        let mut datagram = [0; 16];
        while let Ok((length, peer)) = socket.recv_from(&mut datagram).await {
            if &datagram[..length] == b"status" {
                socket.send_to(b"up", peer).await.unwrap();
            }
        }
    });
    bench.expect(&Probe::default().datagram("status"), bench.instance("udp", port), "passed").await;

    let view = view_of(&bench.registry, NEVER).await;
    tokio::spawn(bench.registry.monitor("orders", Probe::default()).interval(OFTEN).timeout(OFTEN).run());
    eventually("silence to fail it", async || view.all()[0].health.to_string().contains("no answer")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_other_protocol_is_probed_by_tcp_through_a_kill_and_a_restart() {
    let (bench, mut database) = (Bench::new().await, Server::start());
    bench.expect(&Probe::default(), bench.instance("tcp", bench.server.port()), "passed").await;
    bench.expect(&Probe::default(), bench.instance("resp", database.port()), "passed").await;
    let mut changes = view_of(&bench.registry, NEVER).await.changes();
    tokio::spawn(bench.registry.monitor("orders", Probe::default()).interval(OFTEN).timeout(NEVER).run());
    assert_eq!(next(&mut changes).await, "added a");
    database.kill();
    assert!(next(&mut changes).await.starts_with("a is failing: cannot connect to 127.0.0.1:"));
    database.restart();
    assert_eq!(next(&mut changes).await, "a is healthy");
}
