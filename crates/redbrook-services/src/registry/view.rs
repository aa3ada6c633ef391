use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redbrook_client::Health as ClientHealth;
use redbrook_core::{Error, Result};
use tokio::sync::watch;
use tokio::time::sleep;

use super::mirror::Mirror;
use super::table::{Doubt, InstanceTable, RECHECK};
use super::{Changes, Filter, Instance, check_name};
use crate::script::check_duration;

/// Instances in the order of their ids. Cloning it copies nothing.
pub type Instances = Arc<[Arc<Instance>]>;

/// A burst of changes costs a view one read for each of these.
const SHORTEST_GAP: Duration = Duration::from_millis(10);

/// A question about one service's instances, from [`Registry::discover`](super::Registry::discover).
#[derive(Clone, Debug)]
#[must_use = "a discovery asks nothing until `all`, `healthy` or `view` is awaited"]
pub struct Discovery {
    table: InstanceTable,
    filter: Filter,
    poll: Duration,
}

impl Discovery {
    pub(super) fn new(table: InstanceTable) -> Self {
        Self { table, filter: Filter::default(), poll: Duration::from_secs(1) }
    }

    /// Leaves out the instances that do not pass this filter, as well as those that earlier ones left out.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter: self.filter.and(filter), ..self }
    }

    /// How often a view asks the server without having been notified, which bounds how late it sees an expiry, a
    /// load, or a change whose notification was missed. The default is a second.
    pub fn poll(self, poll: Duration) -> Self {
        Self { poll, ..self }
    }

    /// Reads every instance from the server, once. If one is overdue and the server may just have been away, this waits
    /// up to five seconds for its heartbeat.
    pub async fn all(self) -> Result<Instances> {
        Ok(self.read().await?.instances())
    }

    /// Reads the healthy instances from the server, once.
    pub async fn healthy(self) -> Result<Instances> {
        Ok(healthy(&self.all().await?))
    }

    /// Reads the instances, and keeps them up to date for as long as the view is in use.
    pub async fn view(self) -> Result<View> {
        let poll = check_duration("a view's poll interval", self.poll)?;
        let mirror = self.read().await?;
        let (publish, snapshots) = watch::channel(Snapshot::of(mirror.instances()));
        let view = View { service: mirror.table.service.clone(), snapshots };
        tokio::spawn(async move {
            tokio::select! { () = publish.closed() => {}, () = follow(mirror, poll, &publish) => {} }
        });
        Ok(view)
    }

    async fn read(self) -> Result<Mirror> {
        check_name("a service's name", &self.table.service)?;
        let mut mirror = Mirror::new(self.table, self.filter);
        let doubt = Doubt::new();
        mirror.catch_up().await?;
        while mirror.is_in_doubt && doubt.recheck().await {
            mirror.catch_up().await?;
        }
        Ok(mirror)
    }
}

async fn follow(mut mirror: Mirror, poll: Duration, publish: &watch::Sender<Snapshot>) {
    let mut watcher = mirror.table.watch(poll);
    while mirror.table.services.client().status().health != ClientHealth::Stopped {
        watcher.due().await;
        let outcome = mirror.catch_up().await;
        let had_problem = publish.borrow().problem.is_some();
        match &outcome {
            Ok(false) if !had_problem => {}
            Ok(_) => drop(publish.send_replace(Snapshot::of(mirror.instances()))),
            Err(error) => publish.send_modify(|snapshot| snapshot.problem = Some(error.clone())),
        }
        if let (Err(error), false) = (watcher.looked(outcome), had_problem) {
            tracing::warn!("the view of {} is out of date: {error}", mirror.table.service);
        }
        if mirror.is_in_doubt && publish.borrow().problem.is_none() {
            watcher.look_within(RECHECK);
        }
        sleep(SHORTEST_GAP).await;
    }
    publish.send_modify(|snapshot| snapshot.problem = Some(Error::failed("the client is closed")));
}

fn healthy(all: &Instances) -> Instances {
    all.iter().filter(|instance| instance.is_healthy()).cloned().collect()
}

pub(super) struct Snapshot {
    pub(super) all: Instances,
    healthy: Instances,
    problem: Option<Error>,
}

impl Snapshot {
    fn of(all: Instances) -> Self {
        Self { healthy: healthy(&all), all, problem: None }
    }
}

/// A service's instances, held in this process and kept up to date. Reading it asks the server nothing, and while
/// the server is away it gives what it last knew. Clones share one copy.
#[derive(Clone)]
pub struct View {
    service: Arc<str>,
    pub(super) snapshots: watch::Receiver<Snapshot>,
}

impl View {
    /// The service's name.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// Every instance.
    pub fn all(&self) -> Instances {
        self.snapshots.borrow().all.clone()
    }

    /// The healthy instances.
    pub fn healthy(&self) -> Instances {
        self.snapshots.borrow().healthy.clone()
    }

    /// The instance with this id.
    pub fn get(&self, id: &str) -> Option<Arc<Instance>> {
        let all = self.all();
        all.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok().map(|index| all[index].clone())
    }

    /// Why the view may be out of date: the failure of its last read of the server.
    pub fn problem(&self) -> Option<Error> {
        self.snapshots.borrow().problem.clone()
    }

    /// Each instance that there is now, as [`Added`](super::Change::Added), and then each change.
    pub fn changes(&self) -> Changes {
        Changes::of(self)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("service", &self.service).finish_non_exhaustive()
    }
}

#[cfg(test)]
impl View {
    /// A view of no server, and the means to change it.
    pub(super) fn fixed(instances: Vec<Instance>) -> (Self, impl Fn(Vec<Instance>)) {
        let snapshot = |instances: Vec<Instance>| Snapshot::of(instances.into_iter().map(Arc::new).collect());
        let (publish, snapshots) = watch::channel(snapshot(instances));
        let show = move |instances| drop(publish.send_replace(snapshot(instances)));
        (Self { service: "orders".into(), snapshots }, show)
    }
}
