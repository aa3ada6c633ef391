/// A topic of a consumer. A plain name will do, unless it has a weight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topic {
    pub(super) name: String,
    pub(super) weight: Option<u32>,
}

impl Topic {
    /// A topic that always goes before those [that follow it](crate::Consumer::then).
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), weight: None }
    }

    /// After this many calls in a row for this topic, a waiting one of lower priority gets a turn.
    #[must_use]
    pub fn weight(self, calls: u32) -> Self {
        Self { weight: Some(calls), ..self }
    }
}

impl<T: Into<String>> From<T> for Topic {
    fn from(name: T) -> Self {
        Self::new(name)
    }
}

/// What a topic has to offer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Supply {
    Ready,
    /// Nothing at hand, but the broker probably has more, and is being asked.
    Expected,
    Nothing,
}

/// Whose turn it is.
pub(super) struct Turns {
    weights: Vec<Option<u32>>,
    /// Each topic's calls since a lower one last had a turn.
    streaks: Vec<u32>,
}

impl Turns {
    pub(super) fn new(topics: &[Topic]) -> Self {
        Self { weights: topics.iter().map(|topic| topic.weight).collect(), streaks: vec![0; topics.len()] }
    }

    pub(super) fn next(&self, supply: impl Fn(usize) -> Supply) -> Option<usize> {
        let count = self.weights.len();
        let gives_way = |topic: usize| {
            self.weights[topic].is_some_and(|weight| self.streaks[topic] >= weight)
                && (topic + 1..count).any(|lower| supply(lower) != Supply::Nothing)
        };
        let first = (0..count).find(|&topic| supply(topic) != Supply::Nothing && !gives_way(topic))?;
        (supply(first) == Supply::Ready).then_some(first)
    }

    pub(super) fn taken_by(&mut self, topic: usize) {
        self.streaks[..topic].fill(0);
        self.streaks[topic] = self.streaks[topic].saturating_add(1);
    }
}
