use crate::{Cluster, Server};

/// A slot on its way from one primary to another, moved by hand so that a test can stop halfway.
#[derive(Debug)]
#[must_use = "the slot stays half moved until `finish`"]
pub struct Migration<'a> {
    cluster: &'a Cluster,
    slot: String,
    source: &'a Server,
    target: usize,
}

impl Cluster {
    /// Moves a slot, with its keys, to another primary.
    pub fn migrate_slot(&self, slot: u16, target: usize) {
        self.begin_migration(slot, target).finish();
    }

    /// Marks a slot as moving to another primary. Its source now answers `ASK` for keys that it lacks.
    pub fn begin_migration(&self, slot: u16, target: usize) -> Migration<'_> {
        let source = self.primary_of(slot);
        assert_ne!(source, target, "slot {slot} is on that node already");
        let slot = slot.to_string();
        self.node(target).query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", self.id(source)]);
        self.node(source).query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", self.id(target)]);
        Migration { cluster: self, slot, source: self.node(source), target }
    }
}

impl Migration<'_> {
    /// Moves these keys.
    pub fn move_keys(&self, keys: &[impl AsRef<[u8]>]) {
        let mut migrate = redis::cmd("MIGRATE");
        migrate.arg(("127.0.0.1", self.cluster.node(self.target).port(), "", 0, 30_000));
        if let Some(password) = self.source.password() {
            migrate.arg(("AUTH", password));
        }
        migrate.arg("KEYS").arg(keys.iter().map(AsRef::as_ref).collect::<Vec<_>>());
        self.source.connect().and_then(|mut source| migrate.exec(&mut source)).expect("MIGRATE failed");
    }

    /// Moves up to `count` keys, and returns how many there were.
    pub fn move_some(&self, count: usize) -> usize {
        let keys: Vec<Vec<u8>> =
            self.source.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, &count.to_string()]);
        if !keys.is_empty() {
            self.move_keys(&keys);
        }
        keys.len()
    }

    /// Moves the remaining keys, hands the slot over, and waits until the cluster has settled.
    pub fn finish(self) {
        while self.move_some(100) > 0 {}
        let hand_over = ["CLUSTER", "SETSLOT", &self.slot, "NODE", self.cluster.id(self.target)];
        self.cluster.node(self.target).query::<()>(&hand_over);
        // A source that hears of losing its last slot may have become a replica already.
        if let Err(error) = self.source.try_query::<()>(&hand_over) {
            assert!(!self.source.is_primary(), "the source did not give up slot {}: {error}", self.slot);
        }
        self.cluster.settle();
    }
}
