//! Replicated servers, whichever way they fail over.

use fastrand::Rng;
use redbrook_testkit::{Cluster, SentinelGroup, Server, eventually_blocking};

/// After either kind of failover, the old primary is a replica again. A job would rightly pause without it.
pub(crate) trait Deployment {
    /// How many replicas each primary has.
    const REPLICAS: usize;

    fn url(&self) -> String;
    fn servers(&self) -> Vec<&Server>;
    fn primaries(&self) -> Vec<&Server>;
    fn holder_of(&self, key: &str) -> &Server;
    /// Promotes a replica while its primary runs.
    fn switch_over(&mut self, rng: &mut Rng);
    /// Kills a primary, and restarts it empty once the others have replaced it.
    fn kill_primary(&mut self, rng: &mut Rng);
}

impl Deployment for Cluster {
    const REPLICAS: usize = 1;

    fn url(&self) -> String {
        self.url()
    }

    fn servers(&self) -> Vec<&Server> {
        self.running().collect()
    }

    fn primaries(&self) -> Vec<&Server> {
        self.running().filter(|node| node.is_primary()).collect()
    }

    fn holder_of(&self, key: &str) -> &Server {
        self.node(self.primary_of(self.slot_of(key)))
    }

    fn switch_over(&mut self, rng: &mut Rng) {
        self.fail_over(self.primary_of(rng.u16(..16_384)));
    }

    fn kill_primary(&mut self, rng: &mut Rng) {
        let old = self.primary_of(rng.u16(..16_384));
        let heir = self.replica_of(old);
        self.node_mut(old).kill();
        eventually_blocking("the replica to take over", || self.node(heir).is_primary());
        self.node_mut(old).restart();
        eventually_blocking("the old primary to follow the new one", || self.node(old).is_in_sync());
        self.settle();
    }
}

impl Deployment for SentinelGroup {
    const REPLICAS: usize = 2;

    fn url(&self) -> String {
        self.url()
    }

    fn servers(&self) -> Vec<&Server> {
        (0..=Self::REPLICAS).map(|index| self.server(index)).collect()
    }

    fn primaries(&self) -> Vec<&Server> {
        vec![self.server(self.primary())]
    }

    fn holder_of(&self, _: &str) -> &Server {
        self.server(self.primary())
    }

    fn switch_over(&mut self, _: &mut Rng) {
        self.fail_over();
        await_replicas(self);
    }

    fn kill_primary(&mut self, _: &mut Rng) {
        let old = self.primary();
        self.server_mut(old).kill();
        self.await_successor(old);
        self.server_mut(old).restart();
        await_replicas(self);
    }
}

fn await_replicas(group: &SentinelGroup) {
    eventually_blocking("the others to follow the new primary", || {
        // The sentinels close a server's connections when they give it a new role.
        let info = group.server(group.primary()).try_query::<String>(&["INFO", "replication"]);
        info.is_ok_and(|info| info.matches("state=online").count() == SentinelGroup::REPLICAS)
    });
    group.settle();
}
