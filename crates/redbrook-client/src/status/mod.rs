mod event;
mod monitor;

use std::fmt;

pub use event::{Event, NodeEvent};
pub(crate) use monitor::{Monitor, NodeKey};

use crate::{Address, Error};

/// The state of a client at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Whether every key can be served.
    pub health: Health,
    /// Every node that the client has a connection to, or wants one to.
    pub nodes: Vec<NodeStatus>,
}

/// Whether every key can be served. Commands for healthy nodes work whatever it says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// Every slot has a primary that is up, and all primaries agree on the slot map.
    Ok,
    /// Something is wrong, for these reasons.
    NotOk(Vec<Problem>),
    /// The client has been closed and all its connections have ended.
    Stopped,
}

/// A reason why the health is not ok.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// The client is still connecting, or the primaries have not yet agreed on the slot map.
    Pending,
    /// No server has given a usable slot map yet, because of this.
    NoSlotMap(Error),
    /// This many slots have no primary.
    SlotsUncovered(u16),
    /// This primary has fewer replicas than [`Config::min_replicas`](crate::Config::min_replicas).
    TooFewReplicas(Address),
    /// This primary is down.
    PrimaryDown(Address),
    /// This primary's queue is full.
    PrimaryQueueFull(Address),
}

/// Who a node is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Where it listens.
    pub address: Address,
    /// Its cluster id, or the run id that Sentinel knows it by.
    pub id: Option<String>,
    /// What it does, by the latest slot map.
    pub role: Role,
}

impl NodeInfo {
    pub(crate) fn unknown(address: &Address) -> Self {
        Self { address: address.clone(), id: None, role: Role::Unknown }
    }
}

/// What a node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It serves keys. A standalone server counts as a primary.
    Primary,
    /// It copies a primary.
    Replica,
    /// It is not in the slot map: a seed, or a node that a redirect named.
    Unknown,
}

/// The state of one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Who it is.
    pub node: NodeInfo,
    /// The state of its connection.
    pub state: NodeState,
    /// Whether it sheds new commands.
    pub queue_full: bool,
}

/// The state of a node's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeState {
    /// It has never been connected. Commands wait.
    Connecting,
    /// Commands flow.
    Connected,
    /// The connection was lost a short while ago. Commands wait.
    Reconnecting,
    /// It has been unreachable for too long. Commands fail at once.
    Down,
    /// It has left the deployment and will close.
    Deactivated,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ok => f.write_str("ok"),
            Self::Stopped => f.write_str("stopped"),
            Self::NotOk(problems) => {
                write!(
                    f,
                    "not ok: {}",
                    problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("; ")
                )
            }
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending => f.write_str("waiting for every primary to connect and agree on the slot map"),
            Self::NoSlotMap(error) => error.fmt(f),
            Self::SlotsUncovered(count) => write!(f, "no primary serves {count} of the slots"),
            Self::TooFewReplicas(primary) => {
                write!(f, "the primary {primary} has fewer replicas than min_replicas")
            }
            Self::PrimaryDown(primary) => write!(f, "the primary {primary} is down"),
            Self::PrimaryQueueFull(primary) => write!(f, "the queue for the primary {primary} is full"),
        }
    }
}
