//! One exchange in each protocol.

use std::future::pending;

use hyper::client::conn::{http1, http2};
use hyper::header::{CONNECTION, HOST, USER_AGENT};
use hyper::http::uri::PathAndQuery;
use hyper::{Request, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use redbrook_client::Address;
use redbrook_core::Cause;
use tokio::net::lookup_host;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::Connection;
use crate::registry::route::socket_towards;

type Outcome = Result<(), Cause>;

pub(super) async fn http(connection: Box<dyn Connection>, address: &Address, path: PathAndQuery) -> Outcome {
    let request = Request::get(path.as_str())
        .header(HOST, address.to_string())
        .header(USER_AGENT, "redbrook")
        .header(CONNECTION, "close")
        .body(String::new())?;
    let (mut sender, driver) = http1::handshake(TokioIo::new(connection)).await?;
    let response = driving(driver, sender.send_request(request)).await;
    let status = response.map_err(|error| format!("GET {path} failed: {error}"))?.status();
    if status.is_success() { Ok(()) } else { Err(format!("GET {path} gave {status}").into()) }
}

pub(super) async fn websocket(
    connection: Box<dyn Connection>,
    address: &Address,
    path: PathAndQuery,
) -> Outcome {
    let handshake = tokio_tungstenite::client_async(uri("ws", address, path.as_str())?, connection).await;
    let (mut socket, _) =
        handshake.map_err(|error| format!("the WebSocket handshake at {path} failed: {error}"))?;
    // A courtesy: a server that has already hung up has passed all the same.
    drop(socket.close(None).await);
    Ok(())
}

pub(super) async fn grpc(
    connection: Box<dyn Connection>,
    address: &Address,
    tls: bool,
    service: &str,
) -> Outcome {
    let (mut sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(connection)).await?;
    let channel = tower::service_fn(move |request| sender.send_request(request));
    let mut client =
        HealthClient::with_origin(channel, uri(if tls { "https" } else { "http" }, address, "/")?);
    let reply = driving(driver, client.check(HealthCheckRequest { service: service.into() })).await;
    let reply =
        reply.map_err(|status| format!("the gRPC check gave {:?}: {}", status.code(), status.message()))?;
    match reply.get_ref().status() {
        ServingStatus::Serving => Ok(()),
        status => Err(format!("the gRPC check gave {}", status.as_str_name()).into()),
    }
}

pub(super) async fn udp(address: &Address, datagram: &[u8]) -> Outcome {
    let mut failure = format!("{address} has no IP address");
    for peer in lookup_host((address.host(), address.port())).await? {
        let exchange = async {
            let socket = socket_towards(peer).await?;
            socket.send(datagram).await?;
            socket.recv(&mut vec![0; usize::from(u16::MAX)]).await
        };
        match exchange.await {
            Ok(_) => return Ok(()),
            Err(error) => failure = format!("no answer by UDP from {address}: {error}"),
        }
    }
    Err(failure.into())
}

fn uri(scheme: &str, address: &Address, path: &str) -> hyper::http::Result<Uri> {
    Uri::builder().scheme(scheme).authority(address.to_string()).path_and_query(path).build()
}

/// Awaits `exchange` while its connection runs. The exchange reports the connection's failure.
async fn driving<T>(driver: impl Future, exchange: impl Future<Output = T>) -> T {
    let driven = async {
        driver.await;
        pending().await
    };
    tokio::select! {
        outcome = exchange => outcome,
        never = driven => never,
    }
}
