//! Brings a job that is stored in format 1 to the newest format, at its first run.
//!
//! The keys of joins and lookups are encoded otherwise now, which puts some in other key groups. A job with such a step
//! moves to a new generation, as in an upgrade, and so a crash leaves it whole in one format or the other. Any other job
//! needs only the new number in its manifest. Either way, workers that read format 1 refuse it from then on.

use redbrook_core::{Error, Result};

use super::{Basis, Generations};
use crate::shared::manifest::Manifest;
use crate::worker::savepoint::reencoding;

/// What the new generation starts from, if the job needs one.
pub(super) fn basis<'a, 'b>(
    generations: &Generations<'_>,
    found: &Manifest,
) -> Result<Option<Basis<'a, 'b>>> {
    if generations.plan.nodes.iter().all(|step| reencoding(found, step).is_none()) {
        return Ok(None);
    }
    if generations.has_files_elsewhere(found) {
        return Err(Error::unavailable(format!(
            "its state is in an older format, and its files are on the host {}; start this version there first",
            found.host
        )));
    }
    Ok(Some(Basis::State))
}
