//! One process's part in a job: which generation it runs, which tasks it leases, and what it tells of them.

mod bottleneck;
mod flush;
mod generation;
mod handle;
mod leases;
mod report;
mod savepoint;
mod status;
mod stored;

pub use bottleneck::{Bottleneck, BottleneckKind};
pub(crate) use generation::{Generations, delete};
pub use handle::JobHandle;
pub(crate) use handle::start;
pub use savepoint::{Fate, Savepoint, Savepoints, StateFate};
pub use status::{JobStatus, Outcome, StageStatus, Summary, TaskStatus};
pub use stored::{DeadLetterId, KeptLetter, StateEntry, StoredJob};
