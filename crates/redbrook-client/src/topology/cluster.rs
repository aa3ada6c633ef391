use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::join_all;

use super::{Router, gather, visit};
use crate::connection::{CommandBatch, answer};
use crate::handshake::Peer;
use crate::node::Node;
use crate::{Address, Command, Deployment, Error, ErrorKind, Problem, Result, Role, SlotMap};

/// Fetches a cluster's slot map, and checks that its primaries agree on it.
pub(super) struct ClusterWatch<'a> {
    router: &'a Router,
    agreed: bool,
    /// While the primaries disagree, one that holds the most common view.
    majority: Option<Address>,
}

impl<'a> ClusterWatch<'a> {
    pub(super) fn new(router: &'a Router) -> Self {
        Self { router, agreed: false, majority: None }
    }

    pub(super) async fn refresh(&mut self, source: Option<&Address>, hint: Option<Address>) -> Result<()> {
        let map = match source {
            Some(source) => self.fetch_from(source).await?,
            None => {
                let first = self.majority.take().or(hint);
                self.fetch_from_any(first).await?
            }
        };
        let problems = map.problems(self.router.context.config.min_replicas);
        self.agreed &= map.has_same_owners(&self.router.map());
        self.report(&problems);
        self.router.install(Deployment::Cluster, map);
        if !self.agreed {
            self.compare_primaries().await;
            self.report(&problems);
        }
        Ok(())
    }

    fn report(&self, problems: &[Problem]) {
        let pending = (!self.agreed).then_some(Problem::Pending);
        self.router.context.monitor.set_map_problems(problems.iter().cloned().chain(pending).collect());
    }

    /// Asks the connected nodes in turn, then the seeds. A node that has just been reset knows no slots, so an
    /// empty map counts only when there is no other.
    async fn fetch_from_any(&self, first: Option<Address>) -> Result<SlotMap> {
        let mut nodes = self.router.members();
        nodes.retain(|node| !node.is_troubled());
        fastrand::shuffle(&mut nodes);
        nodes.sort_by_key(|node| Some(&node.address) != first.as_ref());
        let saw_empty = AtomicBool::new(false);
        let require_slots = |map: SlotMap, source: &Address| {
            if map.ranges().is_empty() {
                saw_empty.store(true, Ordering::Relaxed);
                return Err(Error::new(ErrorKind::NotReady, "its slot map is empty").at(source));
            }
            Ok(map)
        };
        for node in nodes {
            match fetch(&node).await.and_then(|map| require_slots(map, &node.address)) {
                Ok(map) => return Ok(map),
                Err(error) => self.router.context.monitor.map_failed(error),
            }
        }
        let seeds = self.router.context.config.seeds.iter();
        match gather(seeds.map(|seed| async { require_slots(self.fetch_from(seed).await?, seed) }), 1).await {
            Ok(mut maps) => Ok(maps.remove(0)),
            Err(_) if saw_empty.into_inner() => Ok(SlotMap::default()),
            Err(error) => Err(error),
        }
    }

    /// Asks one server, which need not be in the map, on a new connection.
    async fn fetch_from(&self, address: &Address) -> Result<SlotMap> {
        let context = &self.router.context;
        let (mut connection, _) = visit(context, address, Peer::DataServer).await?;
        let batch = CommandBatch::of([&cluster_slots()], context.config.timeouts.connect);
        let replies = connection.exchange(context, &batch).await?;
        SlotMap::read(&answer(&mut replies.into_iter(), 1, address)?, address)
    }

    async fn compare_primaries(&mut self) {
        let ours = self.router.map();
        let roles = ours.nodes();
        let mut primaries = self.router.members();
        primaries.retain(|node| roles.get(&node.address).is_some_and(|info| info.role == Role::Primary));
        let reachable = primaries.iter().filter(|node| !node.is_troubled());
        let answers = join_all(reachable.map(|node| async move { (&node.address, fetch(node).await) })).await;
        let mut views = Vec::new();
        for (address, answer) in answers {
            match answer {
                Ok(map) => views.push((address, map)),
                Err(error) => self.router.context.monitor.map_failed(error),
            }
        }
        let support = |map: &SlotMap| views.iter().filter(|(_, view)| view.has_same_owners(map)).count();
        self.agreed = support(&ours) == primaries.len();
        // A lone view is no majority: asking only that node again could keep the client on a stale map.
        let most_common =
            views.iter().max_by_key(|(_, map)| support(map)).filter(|(_, map)| support(map) > 1);
        self.majority = most_common.filter(|_| !self.agreed).map(|(address, _)| (*address).clone());
    }
}

async fn fetch(node: &Node) -> Result<SlotMap> {
    SlotMap::read(&node.ask(&cluster_slots()).await?, &node.address)
}

fn cluster_slots() -> Command {
    Command::new("CLUSTER").arg("SLOTS")
}
