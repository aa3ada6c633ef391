use redis::{FromRedisValue, Value};

use crate::{Server, ServerBuilder, eventually_blocking};

const SLOT_COUNT: usize = 16_384;

/// A real cluster. Its nodes are known by their index, which never changes.
///
/// A node counts as failed after five seconds; [`configure`](Self::configure) can change that.
#[derive(Debug)]
pub struct Cluster {
    settings: ServerBuilder,
    nodes: Vec<Server>,
    ids: Vec<String>,
}

/// A line of `CLUSTER NODES`.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    id: String,
    primary_id: String,
    slots: Vec<(u16, u16)>,
}

impl ServerBuilder {
    /// Starts a cluster of such servers, the primaries first, and waits until it has settled.
    pub fn start_cluster(self, primaries: usize, replicas_each: usize) -> Cluster {
        let defaults =
            ["cluster-enabled yes", "cluster-node-timeout 5000", "cluster-allow-replica-migration no"];
        // A replica is listed in the slot map only once something has been replicated to it.
        let settings =
            defaults.into_iter().fold(self, Self::config_line).config_line("repl-ping-replica-period 1");
        let mut cluster = Cluster { settings, nodes: Vec::new(), ids: Vec::new() };
        for index in 0..primaries * (1 + replicas_each) {
            cluster.launch();
            cluster.node(index).query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for primary in 0..primaries {
            let slots = primary * SLOT_COUNT / primaries..(primary + 1) * SLOT_COUNT / primaries;
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            let command = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str));
            cluster.node(primary).query::<()>(&command.collect::<Vec<_>>());
        }
        (0..cluster.nodes.len()).for_each(|index| cluster.introduce(index));
        (primaries..cluster.nodes.len()).for_each(|replica| cluster.replicate(replica, replica % primaries));
        cluster.settle();
        cluster
    }
}

impl Cluster {
    /// Starts six Valkey nodes: the primaries 0, 1 and 2, and their replicas 3, 4 and 5.
    pub fn start() -> Self {
        Server::builder().start_cluster(3, 1)
    }

    /// A URL that has every running node as a seed.
    pub fn url(&self) -> String {
        self.settings.url("", self.running(), "")
    }

    /// A node.
    pub fn node(&self, index: usize) -> &Server {
        &self.nodes[index]
    }

    /// A node, to kill or restart.
    pub fn node_mut(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }

    /// A node's cluster id.
    pub fn id(&self, index: usize) -> &str {
        &self.ids[index]
    }

    /// The nodes that have not been killed. Methods that ask them all wait for a frozen one.
    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    /// Runs `CONFIG SET` on every running node.
    pub fn configure(&self, name: &str, value: &str) {
        self.running().for_each(|node| node.query(&["CONFIG", "SET", name, value]));
    }

    /// The slot of a key, according to the servers.
    pub fn slot_of(&self, key: &str) -> u16 {
        self.witness().query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The primary of a slot, according to the first running node.
    pub fn primary_of(&self, slot: u16) -> usize {
        let owns = |member: &Member| member.slots.iter().any(|&(start, end)| (start..=end).contains(&slot));
        self.find(owns).unwrap_or_else(|| panic!("slot {slot} has no primary"))
    }

    /// A replica of a primary.
    pub fn replica_of(&self, primary: usize) -> usize {
        self.find(|member| member.primary_id == self.ids[primary]).expect("the node has no replica")
    }

    /// A key that starts with `prefix` and that a primary serves.
    pub fn key_on(&self, primary: usize, prefix: &str) -> String {
        let mut keys = (0..10_000).map(|number| format!("{prefix}{number}"));
        keys.find(|key| self.primary_of(self.slot_of(key)) == primary).expect("the node serves no slots")
    }

    /// Runs a command on the primary of `key`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, key: &str, command: &[&str]) -> T {
        self.node(self.primary_of(self.slot_of(key))).query(command)
    }

    /// Has a replica of `primary` take over in good order, and returns it once the cluster has settled.
    pub fn fail_over(&self, primary: usize) -> usize {
        let replica = self.replica_of(primary);
        self.node(replica).query::<()>(&["CLUSTER", "FAILOVER"]);
        eventually_blocking("the replica to take over", || self.node(replica).is_primary());
        self.settle();
        replica
    }

    /// Adds a node with no slots, as a primary or as a replica, and returns it once the cluster has settled.
    pub fn add_node(&mut self, replica_of: Option<usize>) -> usize {
        let index = self.launch();
        self.introduce(index);
        replica_of.inspect(|&primary| self.replicate(index, primary));
        self.settle();
        index
    }

    /// Kills a node that has no slots and no replicas, and has the others forget it.
    pub fn remove_node(&mut self, index: usize) {
        self.nodes[index].kill();
        let id = self.id(index);
        eventually_blocking("every node to forget the removed one", || {
            // Newer servers spread the word themselves, and then refuse the command.
            self.running().for_each(|node| drop(node.try_query::<()>(&["CLUSTER", "FORGET", id])));
            self.running().all(|node| members(node).iter().all(|member| member.id != id))
        });
    }

    /// Waits until every running node is ok, has the same view, and lists every running replica as in sync.
    pub fn settle(&self) {
        eventually_blocking("the cluster to settle", || {
            let view = members(self.witness());
            let is_known = |index: &usize| view.iter().any(|member| member.id == self.ids[*index]);
            let replicas: Vec<_> = self.running().filter(|node| !node.is_primary()).collect();
            (0..self.nodes.len()).all(|index| !self.nodes[index].is_running() || is_known(&index))
                && replicas.iter().all(|replica| replica.is_in_sync())
                && self.running().all(|node| {
                    node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
                        && members(node) == view
                        && replicas.iter().all(|replica| {
                            lists_as_replica(node, &replica.query::<String>(&["CLUSTER", "MYID"]))
                        })
                })
        });
    }

    fn launch(&mut self) -> usize {
        let node = self.settings.clone().start();
        // Faster gossip shortens the tests. Redis 6.2 lacks the setting, and takes a little longer.
        drop(node.try_query::<()>(&["CONFIG", "SET", "cluster-ping-interval", "250"]));
        self.ids.push(node.query(&["CLUSTER", "MYID"]));
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn introduce(&self, index: usize) {
        let port = self.node(index).port().to_string();
        let earlier = self.nodes[..index].iter().filter(|node| node.is_running());
        earlier.for_each(|node| node.query(&["CLUSTER", "MEET", "127.0.0.1", &port]));
    }

    fn replicate(&self, replica: usize, primary: usize) {
        eventually_blocking("the replica to know its primary", || {
            self.node(replica).try_query::<()>(&["CLUSTER", "REPLICATE", self.id(primary)]).is_ok()
        });
    }

    fn witness(&self) -> &Server {
        self.running().next().expect("every node has been killed")
    }

    fn find(&self, wanted: impl Fn(&Member) -> bool) -> Option<usize> {
        let member = members(self.witness()).into_iter().find(wanted)?;
        self.ids.iter().position(|id| *id == member.id)
    }
}

fn members(node: &Server) -> Vec<Member> {
    let range = |text: &str| {
        let (start, end) = text.split_once('-').unwrap_or((text, text));
        Some((start.parse().ok()?, end.parse().ok()?))
    };
    let member = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let slots = words[8..].iter().filter_map(|word| range(word)).collect();
        Member { id: words[0].into(), primary_id: words[3].into(), slots }
    };
    let mut members: Vec<_> = node.query::<String>(&["CLUSTER", "NODES"]).lines().map(member).collect();
    members.sort();
    members
}

fn lists_as_replica(node: &Server, id: &str) -> bool {
    let id = Value::BulkString(id.into());
    let ranges: Vec<Vec<Value>> = node.query(&["CLUSTER", "SLOTS"]);
    ranges
        .iter()
        .flat_map(|range| &range[3..])
        .any(|replica| matches!(replica, Value::Array(it) if it.contains(&id)))
}
