use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::context::Context;
use crate::node::Node;
use crate::{Address, Deployment, Error, ErrorKind, NodeInfo, Result, Role, SlotMap};

/// Finds the node for a command, by the latest slot map.
pub(crate) struct Router {
    pub(crate) context: Arc<Context>,
    routes: watch::Sender<Routes>,
}

#[derive(Default)]
struct Routes {
    deployment: Option<Deployment>,
    map: Arc<SlotMap>,
    /// The primary of each of the map's ranges.
    owners: Vec<Arc<Node>>,
    members: HashMap<Address, Arc<Node>>,
    /// Nodes known only from redirects, such as a new one that imports its first slot, and when each was named.
    guests: HashMap<Address, (Arc<Node>, Instant)>,
}

impl Router {
    pub(crate) fn new(context: Context) -> Self {
        Self { context: Arc::new(context), routes: watch::Sender::default() }
    }

    pub(crate) fn deployment(&self) -> Option<Deployment> {
        self.routes.borrow().deployment
    }

    pub(crate) fn map(&self) -> Arc<SlotMap> {
        Arc::clone(&self.routes.borrow().map)
    }

    pub(super) fn members(&self) -> Vec<Arc<Node>> {
        self.routes.borrow().members.values().cloned().collect()
    }

    /// The primary of a slot, or without one, any primary.
    pub(crate) fn primary(&self, slot: Option<u16>) -> Result<Arc<Node>> {
        let found = self.routes.borrow().primary(slot).cloned();
        found.ok_or_else(|| self.not_ready())
    }

    pub(crate) fn not_ready(&self) -> Error {
        let health = self.context.monitor.status().health;
        Error::new(
            ErrorKind::NotReady,
            format!("no primary is known for the command; the client is {health}"),
        )
    }

    /// A node that the caller named.
    pub(crate) fn member(&self, address: &Address) -> Result<Arc<Node>> {
        let routes = self.routes.borrow();
        match routes.members.get(address) {
            Some(node) => Ok(Arc::clone(node)),
            None if routes.deployment.is_none() => Err(self.not_ready()),
            None => {
                let message = "the slot map has no such node; Client::nodes lists those that it has";
                Err(Error::new(ErrorKind::NodeRemoved, message).at(address))
            }
        }
    }

    /// A node that a redirect named.
    pub(crate) fn redirected(&self, address: &Address) -> Arc<Node> {
        if let Some(node) = self.routes.borrow().members.get(address) {
            return Arc::clone(node);
        }
        let mut found = None;
        self.routes.send_if_modified(|Routes { members, guests, .. }| {
            found = members.get(address).cloned().or_else(|| {
                let start = || (Node::start(&self.context, NodeInfo::unknown(address)), Instant::now());
                let (node, named_at) = guests.entry(address.clone()).or_insert_with(start);
                *named_at = Instant::now();
                Some(Arc::clone(node))
            });
            false
        });
        found.expect("the closure has run")
    }

    /// Waits until `node` no longer serves `slot`, or without one, is no longer a primary.
    pub(crate) async fn moved_from(&self, node: &Arc<Node>, slot: Option<u16>) {
        let is_it = |owner: &Arc<Node>| Arc::ptr_eq(owner, node);
        let moved = |routes: &Routes| match slot {
            Some(_) => !routes.primary(slot).is_some_and(is_it),
            None => !routes.owners.iter().any(is_it),
        };
        // Cannot fail, since `self` holds the sender.
        drop(self.routes.subscribe().wait_for(moved).await);
    }

    /// Routes by `map` from now on: connects to its new nodes and removes those that it lacks.
    pub(super) fn install(&self, deployment: Deployment, map: SlotMap) {
        self.routes.send_if_modified(|routes| {
            let changed = routes.deployment != Some(deployment) || *routes.map != map;
            if changed {
                routes.deployment = Some(deployment);
                routes.replace_map(&self.context, Arc::new(map));
            }
            let linger = self.context.config.timeouts.close_delay;
            routes
                .guests
                .extract_if(|_, (_, named_at)| named_at.elapsed() > linger)
                .for_each(|(_, (node, _))| node.remove());
            changed
        });
    }
}

impl Routes {
    fn primary(&self, slot: Option<u16>) -> Option<&Arc<Node>> {
        match slot {
            Some(slot) => self.owners.get(self.map.index_of(slot)?),
            None => self.owners.iter().find(|node| !node.is_troubled()).or(self.owners.first()),
        }
    }

    fn replace_map(&mut self, context: &Arc<Context>, map: Arc<SlotMap>) {
        context.monitor.map_updated(Arc::clone(&map));
        let mut former = std::mem::take(&mut self.members);
        let former_roles = self.map.nodes();
        for (address, info) in map.nodes() {
            let known = former.remove(address).or_else(|| Some(self.guests.remove(address)?.0));
            let node = known
                .inspect(|node| node.describe(info))
                .unwrap_or_else(|| Node::start(context, info.clone()));
            if info.role == Role::Replica
                && former_roles.get(address).is_some_and(|was| was.role == Role::Primary)
            {
                node.demote();
            }
            self.members.insert(address.clone(), node);
        }
        former.values().for_each(|node| node.remove());
        self.owners =
            map.ranges().iter().map(|range| Arc::clone(&self.members[&range.primary.address])).collect();
        self.map = map;
    }
}
