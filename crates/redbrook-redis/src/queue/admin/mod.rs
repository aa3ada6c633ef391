//! Setting topics and groups up, looking at them, and putting them right.

mod group;
mod listing;
mod peek;
mod stats;
mod topic;

pub use self::group::{Group, Pending};
pub use self::peek::Tail;
pub use self::stats::{ConsumerStats, GroupStats, TopicStats};
pub use self::topic::Topic;
