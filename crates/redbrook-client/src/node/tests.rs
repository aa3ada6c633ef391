use std::io;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::AsyncWrite;

use super::*;
use crate::Config;
use crate::connection::Connection;

/// Notes how many commands each write holds.
struct Recorder(Arc<Mutex<Vec<usize>>>);

impl AsyncWrite for Recorder {
    fn poll_write(self: Pin<&mut Self>, _: &mut task::Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        lock(&self.0).push(memchr::memmem::find_iter(bytes, b"PING").count());
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[tokio::test]
async fn writes_are_batched_up_to_the_limits() {
    let address = Address::new("nowhere", 1);
    let mut config = Config::new([address.clone()]);
    (config.limits.max_batch, config.limits.max_pending) = (4, 10);
    let node = Node::new(&Arc::new(Context::new(config).unwrap()), NodeInfo::unknown(&address));
    let ping = || CommandBatch::of([&Command::new("PING")], Duration::MAX);
    let _callers: Vec<_> =
        (0..20).map(|_| node.with_queue(|queue| queue.push(ping(), Priority::Sheddable, &address))).collect();

    let writes = Arc::default();
    let (silence, _server) = tokio::io::duplex(1);
    let socket = tokio::io::join(silence, Recorder(Arc::clone(&writes)));
    let connection = Connection::new(address, Box::new(socket), usize::MAX);
    assert!(session::serve(&node, connection, true).now_or_never().is_none());
    assert_eq!(*lock(&writes), [4, 4, 2]);
}
