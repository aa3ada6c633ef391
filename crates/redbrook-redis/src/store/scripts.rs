//! The store's scripts. At `maxmemory` only a source's commit is refused, since everything else helps to drain.

use crate::script::{Script, script};

macro_rules! task_script {
    ($flags:literal, $file:literal) => {
        script!($flags, "../now.lua", "task.lua", $file)
    };
}

pub(super) static SWAP_MANIFEST: Script = script!("allow-oom", "swap_manifest.lua");
pub(super) static LIST_NAME: Script = script!("allow-oom", "list_name.lua");
pub(super) static PUT_REPORT: Script = script!("allow-oom", "../now.lua", "put_report.lua");
pub(super) static REPORTS: Script = script!("no-writes", "../now.lua", "reports.lua");
pub(super) static BOOK: Script = script!("allow-oom", "book.lua");
pub(super) static HEARTBEAT: Script = script!("allow-oom", "../now.lua", "heartbeat.lua");

pub(super) static CREATE: Script = task_script!("allow-oom", "create.lua");
pub(super) static DELETE: Script = script!("allow-oom", "delete.lua");
pub(super) static ACQUIRE: Script = task_script!("allow-oom", "acquire.lua");
pub(super) static RENEW: Script = task_script!("allow-oom", "renew.lua");
pub(super) static RELEASE: Script = task_script!("allow-oom", "release.lua");
pub(super) static COMMIT: Script = task_script!("allow-oom", "commit.lua");
pub(super) static COMMIT_FROM_SOURCE: Script = task_script!("", "commit.lua");
pub(super) static FORGET: Script = task_script!("allow-oom", "forget.lua");
pub(super) static REMOVE_LETTERS: Script = task_script!("allow-oom", "remove_letters.lua");
pub(super) static POST: Script = task_script!("allow-oom", "post.lua");

pub(super) static HEAD: Script = task_script!("no-writes", "head.lua");
pub(super) static RANGE: Script = task_script!("no-writes", "range.lua");
pub(super) static LIST_BLOBS: Script = task_script!("no-writes", "list_blobs.lua");
pub(super) static READ_BLOBS: Script = task_script!("no-writes", "read_blobs.lua");
