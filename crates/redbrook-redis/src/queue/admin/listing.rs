//! Finds topics.

use std::collections::BTreeSet;

use redbrook_client::{Command, Role};
use redbrook_core::Result;
use wildmatch::WildMatch;

use crate::keys::Keys;
use crate::queue::RedisBroker;

impl RedisBroker {
    /// The names of the topics that match `pattern`, in order. In it `*` is any text, and `?` any one character.
    ///
    /// Every stream that is not a partition or one of Redbrook's own counts. This scans all the server's keys.
    pub async fn topics(&self, pattern: &str) -> Result<Vec<String>> {
        let keys = self.server().keys();
        let mut topics = self.scan("stream", "*").await?;
        topics.retain(|stream| !keys.is_own(stream));
        for topic in self.scan("string", Keys::TOPICS).await?.iter().filter_map(|key| keys.topic_at(key)) {
            let layout = self.layout(&topic).await?;
            if layout.is_configured() {
                for partition in layout.partitions {
                    topics.remove(&partition.stream);
                }
                topics.insert(topic);
            }
        }
        let pattern = WildMatch::new(pattern);
        Ok(topics.into_iter().filter(|topic| pattern.matches(topic)).collect())
    }

    /// A key that is not UTF-8 can name no topic.
    async fn scan(&self, kind: &str, pattern: &str) -> Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        let keep = |keys: Vec<Vec<u8>>| {
            found.extend(keys.into_iter().filter_map(|key| String::from_utf8(key).ok()));
            std::future::ready(Ok(()))
        };
        self.for_each_page(kind, pattern, keep).await.map(|()| found)
    }

    /// Scans every primary for the keys of one type that match `pattern`.
    pub(super) async fn for_each_page<Visit: Future<Output = Result<()>>>(
        &self,
        kind: &str,
        pattern: &str,
        mut visit: impl FnMut(Vec<Vec<u8>>) -> Visit,
    ) -> Result<()> {
        for primary in self.client().await?.nodes().into_iter().filter(|node| node.role == Role::Primary) {
            let mut cursor = 0;
            loop {
                let scan = Command::new("SCAN").arg((cursor, "MATCH", pattern, "TYPE", kind, "COUNT", 1000));
                let (next, keys): (u64, Vec<Vec<u8>>) =
                    self.call(scan.on_node(primary.address.clone())).await?;
                visit(keys).await?;
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(())
    }
}
