//! Finding this machine's address.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use redbrook_client::Address;
use redbrook_core::{Error, Result};
use tokio::net::{UdpSocket, lookup_host};

/// Connecting a UDP socket sends nothing. It only chooses the route.
pub(super) async fn socket_towards(peer: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(peer).await?;
    Ok(socket)
}

/// The address from which this machine reaches `server`. Of its several addresses, that is the likeliest to be
/// reachable by the others who use that server. IPv4 comes first, since more services listen on it.
pub(super) async fn own_address(server: &Address) -> Result<IpAddr> {
    let found = async {
        let peers = lookup_host((server.host(), server.port())).await?;
        let peer = peers.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::AddrNotAvailable)?;
        socket_towards(peer).await?.local_addr()
    };
    found.await.map(|address| address.ip()).map_err(|error| {
        Error::unavailable(format!(
            "cannot find this machine's address towards {server}: {error}; set the host"
        ))
    })
}
