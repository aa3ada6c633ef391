use std::sync::Arc;

use crate::{Error, ErrorKind, Health, NodeInfo, SlotMap};

/// A change in a client's [`Status`](crate::Status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The health changed to this. [`Health::Stopped`] is the last event.
    Health(Health),
    /// The client now routes by this map.
    SlotMapUpdated(Arc<SlotMap>),
    /// An attempt to fetch the slot map failed. The client keeps the map that it has, and tries again.
    SlotMapError(Error),
    /// Something happened to a node.
    Node(NodeInfo, NodeEvent),
    /// The reader fell behind, and this many events were dropped. [`Client::status`](crate::Client::status)
    /// has the present state.
    Missed(u64),
}

/// Something that happened to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeEvent {
    /// A connection is open and logged in.
    Connected,
    /// The node could not be reached.
    ConnectError(Error),
    /// The node refused TLS, the password, the database or an initial command.
    InitError(Error),
    /// The connection ended, for this reason.
    SocketClosed(Error),
    /// The node has been unreachable for too long. Its queue has failed and it refuses commands.
    Down,
    /// The node has left the deployment. It refuses commands and will stop.
    Deactivated,
    /// The client has let go of the node.
    Stopped,
    /// The node's queue is full and sheds new commands.
    QueueFull,
    /// The node's queue takes commands again.
    QueueOk,
}

impl NodeEvent {
    pub(crate) fn failed_to_open(error: Error) -> Self {
        if error.kind() == ErrorKind::Connect { Self::ConnectError(error) } else { Self::InitError(error) }
    }
}
