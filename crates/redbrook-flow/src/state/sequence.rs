//! A list that is quick to change and to index anywhere: a B-tree whose nodes count what is below them.

const MOST_MARKS: usize = 64;
const MOST_BRANCHES: usize = 32;

/// Stands for a row while it is held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Slot(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Mark {
    pub slot: Slot,
    /// Whether it is the first of a group.
    pub leads: bool,
}

pub(super) struct Sequence {
    len: usize,
    groups: usize,
    node: Node,
}

enum Node {
    Leaf(Vec<Mark>),
    /// At least two, of which none is empty.
    Branches(Vec<Sequence>),
}

impl Sequence {
    fn of(node: Node) -> Self {
        let (len, groups) = match &node {
            Node::Leaf(marks) => (marks.len(), leaders(marks)),
            Node::Branches(all) => all.iter().fold((0, 0), |sum, it| (sum.0 + it.len, sum.1 + it.groups)),
        };
        Self { len, groups, node }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn groups(&self) -> usize {
        self.groups
    }

    pub(super) fn get(&self, index: usize) -> Mark {
        match &self.node {
            Node::Leaf(marks) => marks[index],
            Node::Branches(all) => {
                let (branch, index) = locate(all, index, Self::len);
                all[branch].get(index)
            }
        }
    }

    /// How many groups start before this index.
    pub(super) fn groups_before(&self, index: usize) -> usize {
        match &self.node {
            Node::Leaf(marks) => leaders(&marks[..index]),
            Node::Branches(all) => {
                let (branch, index) = locate(all, index, Self::len);
                all[..branch].iter().map(Self::groups).sum::<usize>() + all[branch].groups_before(index)
            }
        }
    }

    /// The index at which the group with this number starts, or the length if there are not so many.
    pub(super) fn start_of(&self, group: usize) -> usize {
        match &self.node {
            Node::Leaf(marks) => (0..self.len).filter(|&it| marks[it].leads).nth(group).unwrap_or(self.len),
            Node::Branches(all) => {
                let (branch, group) = locate(all, group, Self::groups);
                all[..branch].iter().map(Self::len).sum::<usize>() + all[branch].start_of(group)
            }
        }
    }

    /// As of a slice.
    pub(super) fn partition_point(&self, is_before: &impl Fn(Slot) -> bool) -> usize {
        match &self.node {
            Node::Leaf(marks) => marks.partition_point(|mark| is_before(mark.slot)),
            Node::Branches(all) => {
                let branch = all[1..].partition_point(|branch| is_before(branch.get(0).slot));
                all[..branch].iter().map(Self::len).sum::<usize>() + all[branch].partition_point(is_before)
            }
        }
    }

    pub(super) fn insert(&mut self, index: usize, mark: Mark) {
        if let Some(second) = self.insert_or_split(index, mark) {
            *self = Self::of(Node::Branches(vec![std::mem::take(self), second]));
        }
    }

    /// Gives its second half, if it has grown too large.
    fn insert_or_split(&mut self, index: usize, mark: Mark) -> Option<Self> {
        (self.len, self.groups) = (self.len + 1, self.groups + usize::from(mark.leads));
        let second = Self::of(match &mut self.node {
            Node::Leaf(marks) => {
                marks.insert(index, mark);
                Node::Leaf((marks.len() == MOST_MARKS).then(|| marks.split_off(MOST_MARKS / 2))?)
            }
            Node::Branches(all) => {
                let (branch, index) = locate(all, index, Self::len);
                let second = all[branch].insert_or_split(index, mark)?;
                all.insert(branch + 1, second);
                Node::Branches((all.len() == MOST_BRANCHES).then(|| all.split_off(MOST_BRANCHES / 2))?)
            }
        });
        (self.len, self.groups) = (self.len - second.len, self.groups - second.groups);
        Some(second)
    }

    pub(super) fn remove(&mut self, index: usize) -> Mark {
        let mark = match &mut self.node {
            Node::Leaf(marks) => marks.remove(index),
            Node::Branches(all) => {
                let (branch, index) = locate(all, index, Self::len);
                let mark = all[branch].remove(index);
                if all[branch].len == 0 {
                    all.remove(branch);
                }
                if all.len() == 1 {
                    self.node = all.remove(0).node;
                }
                mark
            }
        };
        (self.len, self.groups) = (self.len - 1, self.groups - usize::from(mark.leads));
        mark
    }
}

impl Default for Sequence {
    fn default() -> Self {
        Self::of(Node::Leaf(Vec::new()))
    }
}

fn leaders(marks: &[Mark]) -> usize {
    marks.iter().filter(|mark| mark.leads).count()
}

/// The branch that has the row or the group with this number, and its number there. The last takes all that are beyond.
#[inline]
fn locate(all: &[Sequence], mut number: usize, count: impl Fn(&Sequence) -> usize) -> (usize, usize) {
    let mut branch = 0;
    while branch + 1 < all.len() && number >= count(&all[branch]) {
        number -= count(&all[branch]);
        branch += 1;
    }
    (branch, number)
}

#[test]
fn it_agrees_with_a_list_as_it_grows_and_shrinks() {
    let (mut random, mut sequence, mut list) = (fastrand::Rng::with_seed(1), Sequence::default(), Vec::new());
    for step in 0..10_000 {
        if list.is_empty() || (random.u8(..10) > 0) == (step < 4_500) {
            let (index, mark) =
                (random.usize(..=list.len()), Mark { slot: Slot(step), leads: random.bool() });
            list.insert(index, mark);
            sequence.insert(index, mark);
        } else {
            let index = random.usize(..list.len());
            assert_eq!(sequence.remove(index), list.remove(index));
        }
        if step % 50 == 0 {
            let index = random.usize(..=list.len());
            let (before, after) = list.split_at(index);
            let next_group = index + after.iter().take_while(|mark| !mark.leads).count();
            assert_eq!(sequence.groups_before(index), leaders(before));
            assert_eq!(sequence.start_of(leaders(before)), next_group);
            assert_eq!(sequence.partition_point(&|slot| before.iter().any(|it| it.slot == slot)), index);
        }
    }
}
