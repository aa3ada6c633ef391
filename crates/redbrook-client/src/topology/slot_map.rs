use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::resp::Cursor;
use crate::{Address, Error, ErrorKind, NodeInfo, Problem, Result, Role, SLOT_COUNT};

/// Which primary serves each slot. Outside a cluster, one range holds them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlotMap {
    ranges: Vec<SlotRange>,
}

/// Consecutive slots with the same primary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotRange {
    /// The slots.
    pub slots: RangeInclusive<u16>,
    /// The node that serves them.
    pub primary: NodeInfo,
    /// Its replicas that are not known to have failed.
    pub replicas: Vec<NodeInfo>,
}

impl SlotMap {
    /// The ranges, in order.
    pub fn ranges(&self) -> &[SlotRange] {
        &self.ranges
    }

    /// The range that holds a slot, unless the slot is uncovered.
    pub fn range_of(&self, slot: u16) -> Option<&SlotRange> {
        self.index_of(slot).map(|index| &self.ranges[index])
    }

    pub(super) fn index_of(&self, slot: u16) -> Option<usize> {
        let index = self.ranges.partition_point(|range| *range.slots.end() < slot);
        self.ranges.get(index).is_some_and(|range| range.slots.contains(&slot)).then_some(index)
    }

    pub(super) fn single(primary: NodeInfo, replicas: Vec<NodeInfo>) -> Self {
        Self { ranges: vec![SlotRange::new(0..=SLOT_COUNT - 1, primary, replicas)] }
    }

    /// Every node once, by address.
    pub(crate) fn nodes(&self) -> BTreeMap<&Address, &NodeInfo> {
        let replicas = self.ranges.iter().flat_map(|range| &range.replicas);
        let primaries = self.ranges.iter().map(|range| &range.primary);
        replicas.chain(primaries).map(|node| (&node.address, node)).collect()
    }

    /// Whether both maps give each slot to the same node. Their replicas may differ.
    pub(super) fn has_same_owners(&self, other: &Self) -> bool {
        let same = |(a, b): (&SlotRange, &SlotRange)| a.slots == b.slots && a.primary.id == b.primary.id;
        self.ranges.len() == other.ranges.len() && self.ranges.iter().zip(&other.ranges).all(same)
    }

    pub(super) fn problems(&self, min_replicas: usize) -> Vec<Problem> {
        let covered: u16 = self.ranges.iter().map(|range| range.slots.end() - range.slots.start() + 1).sum();
        let mut problems =
            Vec::from_iter((covered < SLOT_COUNT).then(|| Problem::SlotsUncovered(SLOT_COUNT - covered)));
        for range in self.ranges.iter().filter(|range| range.replicas.len() < min_replicas) {
            let problem = Problem::TooFewReplicas(range.primary.address.clone());
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        problems
    }

    /// Reads the reply that `source` gave to `CLUSTER SLOTS`.
    pub(super) fn read(reply: &[u8], source: &Address) -> Result<Self> {
        read_ranges(&mut Cursor::new(reply), source).map(|ranges| Self { ranges }).map_err(|error| {
            Error::new(ErrorKind::NotReady, format!("its slot map is unusable: {}", error.message()))
                .at(source)
        })
    }
}

impl SlotRange {
    fn new(slots: RangeInclusive<u16>, primary: NodeInfo, mut replicas: Vec<NodeInfo>) -> Self {
        replicas.sort_by(|a, b| a.address.cmp(&b.address));
        Self { slots, primary, replicas }
    }
}

fn read_ranges(cursor: &mut Cursor<'_>, source: &Address) -> Result<Vec<SlotRange>> {
    let mut ranges = (0..cursor.array()?).map(|_| read_range(cursor, source)).collect::<Result<Vec<_>>>()?;
    ranges.sort_by_key(|range| *range.slots.start());
    match ranges.windows(2).find(|pair| pair[0].slots.end() >= pair[1].slots.start()) {
        Some(pair) => Err(Error::decode(format!("slot {} has two primaries", pair[1].slots.start()))),
        None => Ok(ranges),
    }
}

fn read_range(cursor: &mut Cursor<'_>, source: &Address) -> Result<SlotRange> {
    let replica_count =
        cursor.array()?.checked_sub(3).ok_or_else(|| Error::decode("a range has no primary"))?;
    let (start, end) = (cursor.integer()?, cursor.integer()?);
    let slots = match (u16::try_from(start), u16::try_from(end)) {
        (Ok(start), Ok(end)) if start <= end && end < SLOT_COUNT => start..=end,
        _ => return Err(Error::decode(format!("{start} to {end} is no range of slots"))),
    };
    let primary = read_node(cursor, source, Role::Primary)?.ok_or_else(|| {
        Error::decode(format!(
            "the primary of slots {start} to {end} has port 0 or no known host; check its cluster-announce settings"
        ))
    })?;
    let replicas = (0..replica_count).filter_map(|_| read_node(cursor, source, Role::Replica).transpose());
    Ok(SlotRange::new(slots, primary, replicas.collect::<Result<_>>()?))
}

/// `None` for a node without a usable address.
fn read_node(cursor: &mut Cursor<'_>, source: &Address, role: Role) -> Result<Option<NodeInfo>> {
    let extras = cursor.array()?.checked_sub(3).ok_or_else(|| Error::decode("a node has no id"))?;
    let host = String::from_utf8_lossy(cursor.optional_bytes()?.unwrap_or_default());
    let port = u16::try_from(cursor.integer()?).ok().filter(|&port| port != 0 && host != "?");
    let id = Some(String::from_utf8_lossy(cursor.bytes()?).into_owned());
    cursor.skip_values(extras)?;
    Ok(port.map(|port| NodeInfo { address: source.announced(&host, port), id, role }))
}
