//! The thread that waits for the disk, so that frames can be appended meanwhile. All who wait together share one sync.

use std::fs::{self, File};
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use redbrook_core::{Error, Result};

use super::files::Files;
use super::head::{Head, Position};

/// How many segments that nothing needs are kept, to be written over.
const MAX_SPARES: usize = 2;

type Waiter = Box<dyn FnOnce(Result<()>) + Send>;

pub(super) struct Syncer {
    orders: Sender<Order>,
    failure: Arc<OnceLock<Error>>,
    spares: Arc<Mutex<Vec<u64>>>,
    /// Closes when the segment that was sealed last is durable.
    sealing: Option<Receiver<()>>,
    thread: Option<JoinHandle<()>>,
}

/// Each has the position up to which the journal must be durable for it.
enum Order {
    Wait(Position, Waiter),
    Seal { end: Position, next: Arc<File>, _done: Sender<()> },
    BeginAt { end: Position, start: Position, unused: Vec<u64> },
    ReleaseSpares,
    Stop,
}

impl Syncer {
    pub(super) fn start(
        files: Arc<Files>,
        segment: Arc<File>,
        head_file: File,
        head: Head,
    ) -> io::Result<Self> {
        let ((orders, queue), failure) = (mpsc::channel(), Arc::<OnceLock<Error>>::default());
        let spares = Arc::<Mutex<Vec<u64>>>::default();
        let state = State {
            files,
            segment,
            head_file,
            head,
            failure: failure.clone(),
            spares: spares.clone(),
            waiters: Vec::new(),
        };
        let thread = thread::Builder::new().name("redbrook-sync".into()).spawn(move || state.run(&queue))?;
        Ok(Self { orders, failure, spares, sealing: None, thread: Some(thread) })
    }

    /// After a sync has failed, nobody knows what the disk holds, so the store takes no more calls.
    pub(super) fn check(&self) -> Result<()> {
        check(&self.failure)
    }

    pub(super) fn fail(&self, error: &io::Error) -> Error {
        fail(&self.failure, error)
    }

    pub(super) fn after(&self, position: Position, waiter: impl FnOnce(Result<()>) + Send + 'static) {
        self.send(Order::Wait(position, Box::new(waiter)));
    }

    /// Blocks until the journal is durable up to `position`, and all earlier orders are carried out.
    pub(super) fn wait(&self, position: Position) -> Result<()> {
        let (reply, outcome) = mpsc::channel();
        self.after(position, move |synced| drop(reply.send(synced)));
        outcome.recv().map_err(Error::failed)?
    }

    /// It first waits for the segment before, which bounds both the open files and the bytes that are not yet on disk.
    pub(super) fn seal(&mut self, end: Position, next: Arc<File>) {
        let (_done, sealing) = mpsc::channel();
        _ = self.sealing.replace(sealing).map(|before| before.recv());
        self.send(Order::Seal { end, next, _done });
    }

    pub(super) fn begin_at(&self, start: Position, end: Position, unused: Vec<u64>) {
        self.send(Order::BeginAt { end, start, unused });
    }

    pub(super) fn take_spare(&self) -> Option<u64> {
        self.spares.lock().pop()
    }

    pub(super) fn release_spares(&self) {
        self.send(Order::ReleaseSpares);
    }

    /// If the thread has panicked, the order is dropped, and whoever waits for it learns so.
    fn send(&self, order: Order) {
        drop(self.orders.send(order));
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        self.send(Order::Stop);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

fn check(failure: &OnceLock<Error>) -> Result<()> {
    failure.get().cloned().map_or(Ok(()), Err)
}

fn fail(failure: &OnceLock<Error>, error: &io::Error) -> Error {
    let advice =
        "see that it is sound and has space, and run the job again; nothing that was committed is lost";
    failure.get_or_init(|| Error::failed(format!("the disk has refused a write ({error}); {advice}"))).clone()
}

struct State {
    files: Arc<Files>,
    /// The oldest that may have frames to sync.
    segment: Arc<File>,
    head_file: File,
    head: Head,
    failure: Arc<OnceLock<Error>>,
    spares: Arc<Mutex<Vec<u64>>>,
    waiters: Vec<(Position, Waiter)>,
}

impl State {
    fn run(mut self, queue: &Receiver<Order>) {
        while let Ok(first) = queue.recv() {
            // Collected first, so that a stream of new orders cannot put the sync off.
            for order in Vec::from_iter([first].into_iter().chain(queue.try_iter())) {
                match order {
                    Order::Wait(position, waiter) => self.waiters.push((position, waiter)),
                    Order::Seal { end, next, _done } => {
                        self.sync(end);
                        self.attempt(|state| state.seal(end));
                        self.segment = next;
                    }
                    Order::BeginAt { end, start, unused } => {
                        self.sync(end);
                        self.attempt(|state| state.begin_at(start, &unused));
                    }
                    Order::ReleaseSpares => self.delete_spares(0),
                    Order::Stop => return self.sync(Position::default()),
                }
            }
            self.sync(Position::default());
        }
    }

    /// Makes the journal durable up to `at_least`, and as far as anyone waits for.
    fn sync(&mut self, at_least: Position) {
        let goal = self.waiters.iter().map(|(position, _)| *position).fold(at_least, Position::max);
        if goal > self.head.synced {
            self.attempt(|state| {
                if let Err(error) = state.segment.sync_data() {
                    // The cache may show frames that never reach the disk, and the next opener would build on them.
                    let Position { segment, offset, .. } = state.head.synced;
                    state.segment.set_len(if segment == goal.segment { offset } else { 0 })?;
                    return Err(error);
                }
                state.head.synced = goal;
                state.head.write(&state.head_file)
            });
        }
        self.waiters.drain(..).for_each(|(_, waiter)| waiter(check(&self.failure)));
    }

    /// Nothing in the next segment counts as synced until this one ends with its last frame, and that one has its name.
    fn seal(&self, end: Position) -> io::Result<()> {
        if self.segment.metadata()?.len() > end.offset {
            self.segment.set_len(end.offset)?;
        }
        self.segment.sync_data()?;
        self.files.sync()
    }

    fn begin_at(&mut self, start: Position, unused: &[u64]) -> io::Result<()> {
        self.head.start = start;
        self.head.write(&self.head_file)?;
        self.head_file.sync_data()?;
        self.spares.lock().extend(unused);
        self.delete_spares(MAX_SPARES);
        Ok(())
    }

    fn delete_spares(&self, keep: usize) {
        let surplus = {
            let mut spares = self.spares.lock();
            let keep = keep.min(spares.len());
            spares.split_off(keep)
        };
        for path in surplus.into_iter().map(|number| self.files.segment(number)) {
            if let Err(error) = fs::remove_file(&path) {
                tracing::warn!("{} is no longer needed, but cannot be deleted: {error}", path.display());
            }
        }
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) {
        if self.failure.get().is_none()
            && let Err(error) = work(self)
        {
            fail(&self.failure, &error);
        }
    }
}
