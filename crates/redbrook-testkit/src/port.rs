use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A cluster node also listens this far above its port.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A loopback TCP port that stays ours while its server is down.
///
/// It lies below the range that systems give to outgoing connections, and the UDP port of the same number
/// serves as a lock among test processes.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let mut random = fastrand::Rng::new();
        (0..1000).find_map(|_| Self::claim(random.u16(12_000..22_000))).expect("no free port on loopback")
    }

    fn claim(number: u16) -> Option<Self> {
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        for port in [number, number + CLUSTER_BUS_OFFSET] {
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        }
        Some(Self { number, _lock: lock })
    }
}
