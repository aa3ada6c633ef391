use std::slice;

use redbrook_client::Command;
use redbrook_core::sink::{Delivery, Opening, Receipt, Sink};
use redbrook_core::{Cause, Encoder, Guarantee, JobId, Result};

use super::{List, Options};
use crate::script::{Script, script};

/// What an item costs the server, in arguments.
const ITEM_COST: usize = 2;

static DELIVER: Script = script!("allow-oom", "../marker.lua", "deliver.lua");

impl<T: Send + 'static, C: Encoder<T>> Sink for List<T, C> {
    type Item = T;

    fn name(&self) -> String {
        self.options.name()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    /// It cuts a long delivery into pieces itself.
    fn max_delivery_records(&self) -> usize {
        usize::MAX
    }

    fn encode(&self, record: &T, out: &mut Vec<u8>) -> Result<(), Cause> {
        self.codec.encode(record, out)
    }

    async fn open(&self, _: &Opening) -> Result<()> {
        let options = &self.options;
        options.refuse_if(
            options.max_record_size.is_some(),
            "max_record_size is for reading, and this list is written; leave it out",
        )?;
        options.refuse_if(
            options.max_len == Some(0),
            "a max_len of 0 would remove every item as it is written",
        )?;
        options.server.check_type(&options.list.key, "list").await
    }

    async fn check(&self, opening: &Opening) -> Result<()> {
        self.open(opening).await
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Receipt> {
        let Options { server, list, is_newest_first, max_len, .. } = &self.options;
        let push = if *is_newest_first { "LPUSH" } else { "RPUSH" };
        let max_len = max_len.map(|items| items.to_string()).unwrap_or_default();
        let add = |items: &[&[u8]], call: &mut Command| {
            call.push_arg(items);
            Ok(())
        };
        server.deliver(delivery, (&DELIVER, list), [push, &max_len], |_| ITEM_COST, add).await
    }

    async fn forget(&self, job: &JobId) -> Result<()> {
        self.options.server.forget_markers(job, slice::from_ref(&self.options.list)).await
    }
}
