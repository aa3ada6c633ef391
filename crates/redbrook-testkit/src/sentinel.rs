use std::collections::HashMap;

use crate::{Server, ServerBuilder, eventually_blocking};

type Fields = HashMap<String, String>;

/// A real primary, its replicas and three sentinels. Servers are known by their index; 0 starts as the primary.
///
/// A server counts as failed after two seconds.
#[derive(Debug)]
pub struct SentinelGroup {
    settings: ServerBuilder,
    servers: Vec<Server>,
    sentinels: Vec<Server>,
}

impl ServerBuilder {
    /// Starts a primary and replicas of such servers, and their sentinels, and waits until a failover is possible.
    pub fn start_sentinel_group(self, replicas: usize) -> SentinelGroup {
        let mut servers = vec![self.clone().start()];
        let port = servers[0].port();
        let replica = self.clone().config_line(&format!("replicaof 127.0.0.1 {port}"));
        servers.extend((0..replicas).map(|_| replica.clone().start()));
        // A sentinel looks for replicas when it starts, and then only every ten seconds.
        eventually_blocking("the replicas to sync", || servers[1..].iter().all(Server::is_in_sync));

        let service = SentinelGroup::SERVICE;
        let mut sentinel = self
            .for_sentinel()
            .config_line(&format!("sentinel monitor {service} 127.0.0.1 {port} 2"))
            .config_line(&format!("sentinel down-after-milliseconds {service} 2000"))
            .config_line(&format!("sentinel failover-timeout {service} 5000"));
        if let Some(password) = servers[0].password() {
            sentinel = sentinel.config_line(&format!("sentinel auth-pass {service} {password:?}"));
        }
        let sentinels = (0..3).map(|_| sentinel.clone().start()).collect();
        let group = SentinelGroup { settings: self, servers, sentinels };
        group.settle();
        group
    }
}

impl SentinelGroup {
    /// The name under which the sentinels monitor the primary.
    pub const SERVICE: &str = "main";

    /// Starts a Valkey primary with two replicas.
    pub fn start() -> Self {
        Server::builder().start_sentinel_group(2)
    }

    /// `redis+sentinel://…/main`, with every sentinel.
    pub fn url(&self) -> String {
        self.settings.url("+sentinel", &self.sentinels, &format!("/{}", Self::SERVICE))
    }

    /// A data server.
    pub fn server(&self, index: usize) -> &Server {
        &self.servers[index]
    }

    /// A data server, to kill or restart.
    pub fn server_mut(&mut self, index: usize) -> &mut Server {
        &mut self.servers[index]
    }

    /// A sentinel.
    pub fn sentinel(&self, index: usize) -> &Server {
        &self.sentinels[index]
    }

    /// A sentinel, to kill or restart.
    pub fn sentinel_mut(&mut self, index: usize) -> &mut Server {
        &mut self.sentinels[index]
    }

    /// The primary, according to the first running sentinel.
    pub fn primary(&self) -> usize {
        self.primary_for(self.witness())
    }

    /// Has the sentinels promote a replica, and returns it once they all know. The old primary takes writes,
    /// and loses them, for some seconds more.
    pub fn fail_over(&self) -> usize {
        let old = self.primary();
        eventually_blocking("a sentinel to start the failover", || {
            self.witness().try_query::<()>(&["SENTINEL", "FAILOVER", Self::SERVICE]).is_ok()
        });
        self.await_successor(old)
    }

    /// Waits until every running sentinel names the same primary, other than `old`, and returns it.
    pub fn await_successor(&self, old: usize) -> usize {
        eventually_blocking("the sentinels to agree on a new primary", || {
            let primary = self.primary();
            primary != old && self.running_sentinels().all(|sentinel| self.primary_for(sentinel) == primary)
        });
        self.primary()
    }

    /// Waits until each running sentinel knows the others, and sees every running replica in sync.
    pub fn settle(&self) {
        let replicas = self.servers.iter().filter(|server| server.is_running()).count() - 1;
        let is_ready =
            |replica: &&Fields| replica["flags"] == "slave" && replica["master-link-status"] == "ok";
        eventually_blocking("the sentinels to find the replicas and each other", || {
            self.running_sentinels().all(|sentinel| {
                let ask = |about| sentinel.query::<Vec<Fields>>(&["SENTINEL", about, Self::SERVICE]);
                ask("SENTINELS").len() == self.sentinels.len() - 1
                    && ask("REPLICAS").iter().filter(is_ready).count() == replicas
            })
        });
    }

    fn running_sentinels(&self) -> impl Iterator<Item = &Server> {
        self.sentinels.iter().filter(|sentinel| sentinel.is_running())
    }

    fn witness(&self) -> &Server {
        self.running_sentinels().next().expect("every sentinel has been killed")
    }

    fn primary_for(&self, sentinel: &Server) -> usize {
        let (_, port): (String, u16) =
            sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::SERVICE]);
        self.servers
            .iter()
            .position(|server| server.port() == port)
            .expect("the primary is none of our servers")
    }
}
