//! Finds the generation of a job that a plan may run: the stored one, a new one, or one built from an older.
//!
//! Each change is one swap of the manifest, so it happens whole or not at all, and of two workers one wins.

pub(super) mod growth;

use std::time::Duration;

use bytes::Bytes;
use redbrook_core::source::Extent;
use redbrook_core::store::{Lease, Reach, Store, Token};
use redbrook_core::{Error, ErrorKind, JobId, Result};
use tokio::time::sleep;

use super::StateFate;
use super::savepoint::migration::{self, Rekey, attempts};
use super::savepoint::{self, ArchiveReader, Import};
use crate::graph::plan::Plan;
use crate::graph::{Node, Role};
use crate::shared::manifest::{Leftover, Manifest, Phase};
use crate::shared::{Origin, Settings, replay, try_release};

const POLL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Generations<'a> {
    pub plan: &'a Plan,
    pub settings: &'a Settings,
    pub store: &'a dyn Store,
}

/// What may be done to the stored generation.
#[derive(Default)]
struct Permission<'a> {
    reset: bool,
    upgrade: bool,
    restore: Option<&'a Origin>,
    /// The finished generation to read on from.
    drained: Option<u64>,
}

/// What a new generation starts from.
enum Basis<'a, 'b> {
    /// All that the old one has.
    State,
    /// The same, for the same job, whose format or whose steps without state have changed.
    SameJob,
    /// Where the old one, which has finished, had got to in its queues and sinks.
    Positions,
    Savepoint(&'a mut ArchiveReader<'b>),
}

impl Generations<'_> {
    pub(crate) async fn open(&self) -> Result<Manifest> {
        let wanted = Manifest::new(self.plan, self.settings).await?;
        let Settings { reset, upgrade, restore, .. } = self.settings;
        self.require_splits().await?;
        let drained = self.drained_generation().await?;
        self.reach(
            &wanted,
            Permission { reset: *reset, upgrade: *upgrade, restore: restore.as_ref(), drained },
        )
        .await
    }

    /// A pool with no splits is more likely a mistake, unless a job that has run before goes on as they come and go.
    async fn require_splits(&self) -> Result<()> {
        let Self { plan, settings, store } = *self;
        for node in plan.nodes.iter().filter(|node| node.is_pooled()) {
            let Role::Source(source) = &node.role else { continue };
            let goes_on = settings.extent == Extent::CatchUp || source.discovery_interval().is_some();
            // If the store cannot be reached, that is dealt with next.
            let is_new = settings.reset || matches!(store.manifest(&settings.name).await, Ok(None));
            if (is_new || !goes_on) && source.splits().await?.is_empty() {
                return Err(Error::invalid(format!(
                    "{} has no split; a source needs at least one",
                    node.detail
                )));
            }
        }
        Ok(())
    }

    /// The stored generation, if it has finished and the job reads on. It has no state left, so the plan may differ.
    async fn drained_generation(&self) -> Result<Option<u64>> {
        let Self { plan, settings, store } = *self;
        if !settings.reads_on || settings.reset || plan.consumed_sources().next().is_none() {
            return Ok(None);
        }
        let found = Manifest::read(store, &settings.name).await?;
        let Some((_, found)) = found.filter(|(_, found)| found.phase == Phase::Ready) else {
            return Ok(None);
        };
        Ok(self.has_finished(&found).await?.then_some(found.generation))
    }

    async fn has_finished(&self, found: &Manifest) -> Result<bool> {
        for task in found.tasks() {
            let head = self.store.head(&found.job(&self.settings.name), task).await?;
            if !migration::progress(found, &head)?.finished || head.outbox > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The generation that [reads on](crate::Job::read_on) where a finished one ended.
    pub(super) async fn read_on_after(&self, generation: u64) -> Result<Manifest> {
        let wanted = Manifest::new(self.plan, self.settings).await?;
        self.reach(&wanted, Permission { drained: Some(generation), ..Permission::default() }).await
    }

    pub(crate) async fn preview(&self) -> Result<Vec<StateFate>> {
        let (wanted, name) = (Manifest::new(self.plan, self.settings).await?, &self.settings.name);
        let found = Manifest::read(self.store, name).await?.map(|(_, found)| found);
        let found = found.filter(|found| matches!(found.phase, Phase::Ready | Phase::Replacing(_)));
        savepoint::preview(self.store, name, found, &wanted).await
    }

    /// The generation that has the splits of `wanted`. What the user allowed at the start does not apply again.
    pub(super) async fn grow(&self, wanted: &Manifest) -> Result<Manifest> {
        self.reach(wanted, Permission::default()).await
    }

    async fn reach(&self, wanted: &Manifest, mut permission: Permission<'_>) -> Result<Manifest> {
        // Each further try would stop the old version again, which a deployment must leave running.
        let (may_wait, mut has_warned) = (!permission.upgrade || wanted.revision.is_none(), false);
        loop {
            match self.settle(wanted, &mut permission).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && may_wait => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(
                            "job {} cannot start yet, and will by itself: {}",
                            self.settings.name,
                            self.settings.mask.hide(error)
                        );
                    }
                    sleep(RETRY).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn settle(&self, wanted: &Manifest, permission: &mut Permission<'_>) -> Result<Manifest> {
        let (Self { settings, store, .. }, Permission { reset, upgrade, restore, drained }) =
            (*self, permission);
        let name = &settings.name;
        let mut restore = match restore {
            Some(origin) => Some(self.open_savepoint(origin, wanted, *upgrade).await?),
            None => None,
        };
        loop {
            let Some((stored, found)) = Manifest::read(store, name).await? else {
                *reset = false;
                store.swap_manifest(name, None, Some(self.fresh(wanted).encode()?)).await?;
                continue;
            };
            // Another worker's swap can be read before it is durable, and a failover would then take it back.
            let is_settled = found.phase == Phase::Ready && found.leftovers.is_empty();
            if !is_settled && !store.swap_manifest(name, Some(stored.clone()), Some(stored.clone())).await? {
                continue;
            }
            let reads_on = *drained == Some(found.generation);
            let wanted = &match *upgrade || reads_on {
                true => wanted.clone(),
                false => growth::keep_known(self.plan, &found, wanted),
            };
            let next = match &found.phase {
                Phase::Replacing(_) => {
                    call_off_if_abandoned(store, name, stored, &found).await?;
                    sleep(POLL).await;
                    continue;
                }
                Phase::Deleting => self
                    .delete(&[&found.leftovers[..], &[found.as_leftover()]].concat())
                    .await
                    .map(|()| None)?,
                _ if *reset => Some(found.in_phase(Phase::Deleting)),
                Phase::Creating => {
                    for task in found.tasks() {
                        store.create_task(&found.job(name), task).await?;
                    }
                    Some(found.in_phase(Phase::Ready))
                }
                Phase::Ready if !found.leftovers.is_empty() => {
                    self.delete(&found.leftovers).await?;
                    let mut tidy = found;
                    tidy.leftovers.clear();
                    Some(tidy)
                }
                Phase::Ready => {
                    let mut new = self.fresh(wanted);
                    let basis = match restore.as_mut() {
                        Some(savepoint) => Basis::Savepoint(savepoint),
                        None if reads_on => Basis::Positions,
                        None if self.is_outdated(&found, wanted, *upgrade).await? => Basis::State,
                        None if found.is_laid_out_as(wanted) => return Ok(found),
                        None => {
                            self.require_files(&found)?;
                            new.revision = new.revision.or(found.revision);
                            Basis::SameJob
                        }
                    };
                    if self.replace(stored, &found, &new, basis).await? {
                        restore = None;
                    }
                    continue;
                }
            };
            // If another worker was quicker, the next round goes on from what it did.
            store.swap_manifest(name, Some(stored), next.as_ref().map(Manifest::encode).transpose()?).await?;
        }
    }

    /// Whether a generation uses the local files of another host than this worker's.
    pub(super) fn has_files_elsewhere(&self, found: &Manifest) -> bool {
        self.store.reach() == Reach::Network
            && found.host != self.settings.host
            && (0..found.stages.len()).any(|stage| self.plan.is_local(stage))
    }

    fn require_files(&self, found: &Manifest) -> Result<()> {
        if self.has_files_elsewhere(found) {
            return Err(Error::unavailable(format!(
                "its state has to be rewritten for this release, and its files are on the host {}; start this release \
                 there first",
                found.host
            )));
        }
        Ok(())
    }

    fn fresh(&self, wanted: &Manifest) -> Manifest {
        let mut fresh = wanted.clone();
        fresh.generation = fastrand::u64(..);
        fresh
    }

    async fn is_outdated(&self, found: &Manifest, wanted: &Manifest, upgrade: bool) -> Result<bool> {
        if let Some((deployed, own)) =
            found.revision.zip(wanted.revision).filter(|(deployed, own)| deployed > own)
        {
            return Err(Error::invalid(format!(
                "job {} is at version {deployed}, and this is version {own}; deploy a newer one",
                self.settings.name
            )));
        }
        if !upgrade && growth::is_growth(self.plan, found, wanted) {
            return growth::is_possible(self, found).await;
        }
        self.needs_upgrade(found, wanted, upgrade)
    }

    fn needs_upgrade(&self, found: &Manifest, wanted: &Manifest, upgrade: bool) -> Result<bool> {
        match found.difference(wanted) {
            Some(difference) if !upgrade => Err(Error::invalid(format!(
                "job {} has changed since its state was stored: {difference}. Use --upgrade to carry the state over by \
                 step id, or --reset to discard it and start again",
                self.settings.name
            ))),
            difference => Ok(difference.is_some()),
        }
    }

    async fn open_savepoint(
        &self,
        origin: &Origin,
        wanted: &Manifest,
        upgrade: bool,
    ) -> Result<ArchiveReader<'_>> {
        let archive = ArchiveReader::open(self.store, &self.settings.name, origin).await?;
        let wanted = &growth::keep_known(self.plan, archive.manifest(), wanted);
        let has_grown = growth::is_growth(self.plan, archive.manifest(), wanted);
        self.needs_upgrade(archive.manifest(), wanted, upgrade || has_grown)?;
        Ok(archive)
    }

    async fn delete(&self, generations: &[Leftover]) -> Result<()> {
        delete_generations(self.store, &self.settings.name, generations, &self.plan.nodes).await
    }

    /// Builds `new`, and puts it in the place of `old`. Says whether this worker got to try. After an error the old
    /// generation is as it was, and its workers go on.
    async fn replace(
        &self,
        stored: Bytes,
        old: &Manifest,
        new: &Manifest,
        from: Basis<'_, '_>,
    ) -> Result<bool> {
        let (store, name) = (self.store, &self.settings.name);
        let me = format!("replace:{:016x}", new.generation);
        let mut replacing = old.in_phase(Phase::Replacing(me.clone()));
        replacing.leftovers.push(new.as_leftover());
        let replace = async {
            let claim = replacing.encode()?;
            if !store.swap_manifest(name, Some(stored), Some(claim.clone())).await? {
                return Ok(false);
            }
            let build = async {
                let given_up = attempts::begin(store, name, old, new).await?;
                self.build(old, new, from).await.map(|()| given_up)
            };
            let built = build.await;
            let mut next = if built.is_ok() { new } else { old }.in_phase(Phase::Ready);
            next.leftovers.push(if built.is_ok() { old } else { new }.as_leftover());
            next.leftovers.extend(built.iter().flatten().cloned());
            let swapped = store.swap_manifest(name, Some(claim), Some(next.encode()?)).await;
            match built.and(swapped)? {
                true => {
                    try_release(attempts::end(store, name, old)).await;
                    Ok(true)
                }
                false => {
                    Err(Error::failed(format!("job {name} is unchanged: this worker fell silent; try again")))
                }
            }
        };
        savepoint::listed_as(store, &old.job(name), &me, self.settings.lease, replace).await
    }

    async fn build(&self, old: &Manifest, new: &Manifest, from: Basis<'_, '_>) -> Result<()> {
        let job = old.job(&self.settings.name);
        let source = if let Basis::Savepoint(archive) = &from { archive.manifest() } else { old }.clone();
        let (is_restore, is_same_job) = (matches!(from, Basis::Savepoint(_)), matches!(from, Basis::SameJob));
        if is_same_job {
            tracing::info!("job {} pauses while its state is rewritten for this release", job.name);
        }
        let mut import = Import::begin(
            self.plan,
            self.settings,
            self.store,
            source.clone(),
            new,
            matches!(from, Basis::Positions),
        )
        .await?;
        // Taking each lease once fences its owner, and whoever takes it next sees the manifest's phase.
        for task in old.tasks() {
            let lease = Lease { job: job.clone(), task, token: Token(fastrand::u64(..)) };
            let mut patience = RETRY.as_millis() / POLL.as_millis();
            while !self.store.acquire(&lease, self.settings.lease).await? {
                if patience == 1 {
                    tracing::info!(
                        "task {task} is still leased; waiting for its worker, or for the lease to end"
                    );
                }
                patience = patience.saturating_sub(1);
                sleep(POLL).await;
            }
            self.store.release(&lease).await?;
        }
        if !is_restore {
            import.deliver_for(&job).await?;
        }
        let mut parts = Rekey::new(&source, self.plan, &mut import);
        match from {
            Basis::Savepoint(archive) => archive.copy_to(&mut parts).await?,
            _ => savepoint::copy(self.store, &job, old, &mut parts).await?,
        }
        parts.flush().await?;
        // What a finished job read and wrote need not be there any more.
        let has_finished = is_same_job && self.has_finished(old).await?;
        if !has_finished {
            import.check_ends(is_restore).await?;
        }
        import.keep_dead_letters(&job, old, is_same_job).await?;
        import.finish(has_finished).await
    }
}

/// Removes a job, and its markers in those of `nodes` that are sinks.
pub(crate) async fn delete(store: &dyn Store, name: &str, nodes: &[Node]) -> Result<()> {
    while let Some((stored, found)) = Manifest::read(store, name).await? {
        let next = match found.phase {
            Phase::Deleting => {
                delete_generations(
                    store,
                    name,
                    &[&found.leftovers[..], &[found.as_leftover()]].concat(),
                    nodes,
                )
                .await?;
                None
            }
            _ => Some(found.in_phase(Phase::Deleting).encode()?),
        };
        store.swap_manifest(name, Some(stored), next).await?;
    }
    replay::edit(store, name, |requests| requests.clear()).await
}

async fn delete_generations(
    store: &dyn Store,
    name: &str,
    generations: &[Leftover],
    nodes: &[Node],
) -> Result<()> {
    for leftover in generations {
        let job = JobId { name: name.into(), generation: leftover.generation };
        store.delete_job(&job, &leftover.tasks).await?;
        for node in nodes {
            if let Role::Sink(sink) = &node.role {
                sink.forget(&job).await?;
            }
        }
    }
    Ok(())
}

/// Puts a job back as it was, if the worker that was replacing it has fallen silent.
pub(super) async fn call_off_if_abandoned(
    store: &dyn Store,
    name: &str,
    stored: Bytes,
    found: &Manifest,
) -> Result<()> {
    let Phase::Replacing(by) = &found.phase else { return Ok(()) };
    if !store.heartbeat(&found.job(name), "no one", Duration::ZERO).await?.contains(by) {
        store.swap_manifest(name, Some(stored), Some(found.in_phase(Phase::Ready).encode()?)).await?;
    }
    Ok(())
}
