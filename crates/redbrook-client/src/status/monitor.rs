use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::{Event, Health, NodeEvent, NodeInfo, NodeState, NodeStatus, Problem, Role, Status};
use crate::{Address, Error, Feed, Push, SlotMap};

/// How far a reader of events or pushes may fall behind.
const BACKLOG: usize = 1024;

/// Tells apart a node that is closing from its successor at the same address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeKey(u64);

/// Keeps the status and announces its changes. Both happen under one lock, so events come in order.
pub(crate) struct Monitor {
    state: watch::Sender<State>,
    events: broadcast::Sender<Option<Event>>,
    pushes: broadcast::Sender<Option<Push>>,
    closed: CancellationToken,
}

struct State {
    health: Health,
    map_problems: Vec<Problem>,
    nodes: BTreeMap<NodeKey, NodeStatus>,
    last_key: NodeKey,
}

impl Monitor {
    pub(crate) fn new(closed: CancellationToken) -> Self {
        let state = State {
            health: Health::NotOk(vec![Problem::Pending]),
            map_problems: vec![Problem::Pending],
            nodes: BTreeMap::new(),
            last_key: NodeKey::default(),
        };
        Self {
            state: watch::Sender::new(state),
            events: broadcast::Sender::new(BACKLOG),
            pushes: broadcast::Sender::new(BACKLOG),
            closed,
        }
    }

    pub(crate) fn status(&self) -> Status {
        let state = self.state.borrow();
        Status { health: state.health.clone(), nodes: state.nodes.values().cloned().collect() }
    }

    pub(crate) fn events(&self) -> Feed<Event> {
        self.follow(&self.events, Event::Missed)
    }

    pub(crate) fn pushes(&self) -> Feed<Push> {
        self.follow(&self.pushes, Push::Missed)
    }

    fn follow<T: Clone + Send + 'static>(
        &self,
        sender: &broadcast::Sender<Option<T>>,
        missed: fn(u64) -> T,
    ) -> Feed<T> {
        match &*self.state.borrow() {
            State { health: Health::Stopped, .. } => Feed::new(futures_util::stream::empty()),
            _ => Feed::follow(sender.subscribe(), missed),
        }
    }

    /// Whether nothing is wrong that a newer slot map could mend.
    pub(crate) fn is_settled(&self) -> bool {
        let state = self.state.borrow();
        state.map_problems.is_empty() && state.primaries().all(|status| status.state == NodeState::Connected)
    }

    /// Waits until the health is ok or stopped, and says which.
    pub(crate) async fn becomes_ok(&self) -> bool {
        self.until(|state| !matches!(state.health, Health::NotOk(_))).await;
        self.state.borrow().health != Health::Stopped
    }

    pub(crate) async fn stopped(&self) {
        self.until(|state| state.health == Health::Stopped).await;
    }

    /// Waits for every node to stop, then ends the feeds.
    pub(crate) async fn stop(&self) {
        self.until(|state| state.nodes.is_empty()).await;
        self.state.send_modify(|state| {
            state.health = Health::Stopped;
            self.announce(Event::Health(Health::Stopped));
            drop((self.events.send(None), self.pushes.send(None)));
        });
    }

    async fn until(&self, condition: impl FnMut(&State) -> bool) {
        // Cannot fail, since `self` holds the sender.
        drop(self.state.subscribe().wait_for(condition).await);
    }

    pub(crate) fn add_node(&self, node: NodeInfo) -> NodeKey {
        let mut key = NodeKey::default();
        self.change(|state| {
            state.last_key.0 += 1;
            key = state.last_key;
            state.nodes.insert(key, NodeStatus { node, state: NodeState::Connecting, queue_full: false });
        });
        key
    }

    pub(crate) fn describe_node(&self, key: NodeKey, node: &NodeInfo) {
        self.change(|state| {
            state.nodes.entry(key).and_modify(|status| status.node = node.clone());
        });
    }

    pub(crate) fn node_event(&self, key: NodeKey, event: NodeEvent) {
        self.change(|state| {
            let Some(status) = state.nodes.get_mut(&key) else { return };
            match event {
                NodeEvent::QueueFull | NodeEvent::QueueOk => {
                    status.queue_full = event == NodeEvent::QueueFull
                }
                _ if status.state == NodeState::Deactivated => {}
                NodeEvent::Connected => status.state = NodeState::Connected,
                NodeEvent::SocketClosed(_) => status.state = NodeState::Reconnecting,
                NodeEvent::Down => status.state = NodeState::Down,
                NodeEvent::Deactivated => status.state = NodeState::Deactivated,
                NodeEvent::ConnectError(_) | NodeEvent::InitError(_) | NodeEvent::Stopped => {}
            }
            let node = status.node.clone();
            if event == NodeEvent::Stopped {
                state.nodes.remove(&key);
            }
            self.announce(Event::Node(node, event));
        });
    }

    /// Reports a failure to open a connection that belongs to no node, such as one to a seed.
    pub(crate) fn failed_to_open(&self, address: &Address, error: &Error) {
        self.announce(Event::Node(NodeInfo::unknown(address), NodeEvent::failed_to_open(error.clone())));
    }

    pub(crate) fn map_updated(&self, map: Arc<SlotMap>) {
        self.announce(Event::SlotMapUpdated(map));
    }

    pub(crate) fn map_failed(&self, error: Error) {
        self.announce(Event::SlotMapError(error));
    }

    pub(crate) fn set_map_problems(&self, problems: Vec<Problem>) {
        self.change(|state| state.map_problems = problems);
    }

    pub(crate) fn push(&self, node: &Address, frame: Bytes) {
        if self.pushes.receiver_count() > 0 {
            drop(self.pushes.send(Some(Push::read(node, &frame))));
        }
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        self.state.send_modify(|state| {
            edit(state);
            let health = state.assess();
            // Letting go of a sick node while closing is no recovery.
            if health != state.health && !self.closed.is_cancelled() {
                state.health = health.clone();
                self.announce(Event::Health(health));
            }
        });
    }

    fn announce(&self, event: Event) {
        match &event {
            Event::Node(node, NodeEvent::Down) => tracing::warn!(node = %node.address, "the node is down"),
            Event::Node(node, NodeEvent::SocketClosed(error)) => {
                tracing::info!(node = %node.address, "connection lost: {}", error.message());
            }
            event => tracing::debug!(?event),
        }
        // Fails only when nobody listens.
        drop(self.events.send(Some(event)));
    }
}

impl State {
    fn primaries(&self) -> impl Iterator<Item = &NodeStatus> {
        let serves = |status: &&NodeStatus| {
            status.node.role == Role::Primary && status.state != NodeState::Deactivated
        };
        self.nodes.values().filter(serves)
    }

    fn assess(&self) -> Health {
        let mut problems = self.map_problems.clone();
        for NodeStatus { node, state, queue_full } in self.primaries() {
            match state {
                NodeState::Connecting if !problems.contains(&Problem::Pending) => {
                    problems.push(Problem::Pending)
                }
                NodeState::Down => problems.push(Problem::PrimaryDown(node.address.clone())),
                _ => {}
            }
            problems.extend(queue_full.then(|| Problem::PrimaryQueueFull(node.address.clone())));
        }
        if problems.is_empty() { Health::Ok } else { Health::NotOk(problems) }
    }
}
