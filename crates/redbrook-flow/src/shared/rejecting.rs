//! Stops the reading of a job that rejects nearly every record, before its dead letters fill the store.
//!
//! The evidence is in each task's progress, so all workers come to the same view, and a restart does not forget it.

use bytes::Bytes;
use redbrook_core::source::Extent;
use redbrook_core::store::Reach;
use redbrook_core::{DeadLetter, Error, Result, TaskId};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::view::{JobView, TaskView};

/// How much the dead letters of all streaks may take in the store.
const MOST_BYTES: u64 = 32 << 20;
const LONGEST_CAUSE: usize = 300;

/// A task's latest records, while at least nine in ten of them have become dead letters in the store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Streak {
    records: u64,
    letters: u64,
    bytes: u64,
    last_cause: String,
}

impl Streak {
    /// What is left of `streak` after a commit that dealt with so many `records`, and stores these letters.
    pub(crate) fn after(
        streak: Option<Self>,
        records: u64,
        stored: &[Bytes],
        last: Option<&DeadLetter>,
    ) -> Option<Self> {
        let mut streak = streak.unwrap_or_default();
        streak.records += records;
        streak.letters += stored.len() as u64;
        streak.bytes += stored.iter().map(|letter| letter.len() as u64).sum::<u64>();
        if let Some(letter) = last {
            streak.last_cause = letter.to_string();
            streak.last_cause.truncate(streak.last_cause.floor_char_boundary(LONGEST_CAUSE));
        }
        (streak.letters > 0 && streak.letters * 10 >= streak.records * 9).then_some(streak)
    }
}

impl TaskView {
    /// How many of its streak's dead letters the store still has, and about how many bytes they take.
    fn kept_of_streak(&self) -> Option<(u64, u64, &Streak)> {
        let streak = self.streak.as_ref()?;
        let kept = streak.letters.min(self.dead_letters);
        Some((kept, streak.bytes.checked_div(streak.letters)?.saturating_mul(kept), streak))
    }
}

impl JobView {
    /// If the sources must not be read: how many dead letters are in the way, and the last of them.
    pub(crate) fn rejects_everything(&self) -> Option<(u64, String)> {
        let streaks = || self.tasks.values().filter_map(TaskView::kept_of_streak);
        if streaks().map(|(_, bytes, _)| bytes).sum::<u64>() < MOST_BYTES {
            return None;
        }
        let letters: u64 = streaks().map(|(kept, ..)| kept).sum();
        let (.., longest) = streaks().max_by_key(|&(kept, ..)| kept)?;
        Some((letters, longest.last_cause.clone()))
    }
}

impl Shared {
    /// Waits while the job [rejects everything](JobView::rejects_everything). A run that is meant to end fails instead,
    /// as does one whose store no other process can reach.
    pub(crate) async fn until_dead_letters_have_room(&self) -> Result<()> {
        let can_wait = self.extent() == Extent::All && self.store.reach() == Reach::Network;
        self.persist(|| async {
            self.count_dead_letters().await?;
            let Some((letters, last)) = self.view.lock().rejects_everything() else { return Ok(()) };
            let fix = match self.store.is_lasting() {
                true => format!("reads no more until its {letters} dead letters are replayed or deleted"),
                false => {
                    format!("has {letters} dead letters in memory; mend it, or give it a `rejects` sink")
                }
            };
            let cause = format!("it gives up nearly every record, and {fix}; the last is {last}");
            Err(match can_wait {
                true => Error::unavailable(cause),
                false => Error::failed(format!("job {} has stopped: {cause}", self.job.name)),
            })
        })
        .await
    }

    /// A worker is not told when the dead letters of its own tasks are deleted, or when the memory store drops them.
    async fn count_dead_letters(&self) -> Result<()> {
        let in_a_streak = |(&id, task): (&TaskId, &TaskView)| task.streak.is_some().then_some(id);
        let tasks: Vec<_> = self.view.lock().tasks.iter().filter_map(in_a_streak).collect();
        for id in tasks {
            let head = self.store.head(&self.job, id).await?;
            self.view.lock().task(id).dead_letters = head.dead_letters;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streak_ends_when_one_record_in_ten_has_passed() {
        let letters = vec![Bytes::from("letter"); 90];
        let streak = Streak::after(None, 90, &letters, None);
        let streak = Streak::after(streak, 10, &[], None);
        assert_eq!(streak.as_ref().map(|streak| (streak.letters, streak.bytes)), Some((90, 540)));
        assert!(Streak::after(streak, 1, &[], None).is_none());
        assert!(Streak::after(None, 200, &letters, None).is_none());
    }
}
