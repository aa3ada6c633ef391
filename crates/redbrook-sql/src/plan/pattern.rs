//! The node that finds a pattern among each key's records.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use redbrook_flow::pattern::{self, Follows, Overlap, Pattern};
use smol_str::SmolStr;

use crate::expr::Expression;
use crate::problem::Problem;
use crate::projection::Projection;
use crate::schema::{FieldSet, Nesting, Schema, Type};

/// Its rows have the key, the times of the match, and for each stage a field with the records that it took.
#[derive(Clone)]
pub struct Match {
    pub within: Option<Duration>,
    pub overlap: Overlap,
    pub max_partial_matches: Option<usize>,
    pub(crate) by: Projection,
    pub(crate) stages: Vec<Stage>,
    pub(crate) nesting: Nesting,
    /// A projection of its rows, which are then never built.
    pub(crate) fused: Option<Projection>,
    /// The type of a record that a stage has taken.
    record: Type,
    row: Schema,
    visible: Schema,
}

#[derive(Clone)]
pub struct Stage {
    pub name: SmolStr,
    pub least: u32,
    /// `None` is no limit.
    pub most: Option<u32>,
    pub follows: Follows,
    pub is_absent: bool,
    /// It reads what was [visible](Match::visible) when the stage was added.
    pub condition: Option<Arc<Expression>>,
}

impl Stage {
    /// Whether its field holds a list of records, rather than one.
    pub(crate) fn is_list(&self) -> bool {
        self.most.is_none_or(|most| most > 1)
    }
}

/// What a field of a match's row, or of a projection of it, comes from.
pub(crate) enum Part<'a> {
    Key(usize),
    Start,
    End,
    Stage(&'a Stage),
    /// A field of the one record that a stage takes.
    Field(&'a Stage, &'a SmolStr),
}

impl Match {
    /// The record just before in the match, by which a stage that repeats can compare each of its records with the last.
    pub const PREVIOUS: SmolStr = SmolStr::new_inline("match_previous");
    const START: SmolStr = SmolStr::new_inline("match_start");
    pub(crate) const END: SmolStr = SmolStr::new_inline("match_end");

    /// One with no stages yet, over records of the schema `input`.
    pub fn new(by: Projection, input: &Schema, nesting: Nesting) -> Result<Self, Problem> {
        let (record, mut row, mut visible) = (input.clone().nested(nesting), by.schema(), input.clone());
        [Self::START, Self::END].iter().try_for_each(|name| row.add(name, Type::Timestamp))?;
        visible.set(&Self::PREVIOUS, record.clone());
        Ok(Self {
            within: None,
            overlap: Overlap::default(),
            max_partial_matches: None,
            by,
            stages: Vec::new(),
            nesting,
            fused: None,
            record,
            row,
            visible,
        })
    }

    /// What the next stage's condition can name: the record's fields, and the stages before it.
    pub fn visible(&self) -> &Schema {
        &self.visible
    }

    /// Whether a stage of this name has a field.
    pub fn has_stage(&self, name: &str) -> bool {
        self.stage_before(self.stages.len(), name).is_some()
    }

    /// Fails if the pattern would make no sense with `next` at its end.
    pub fn check_stage(&self, next: &Stage) -> Result<(), Problem> {
        let pattern = self.pattern_of::<()>(self.stages.iter().chain([next]), |_, stage| stage);
        Ok(pattern.iter().try_for_each(Pattern::check)?)
    }

    /// Fails if the row has a field of the stage's name.
    pub fn add_stage(&mut self, stage: Stage) -> Result<(), Problem> {
        if !stage.is_absent {
            let ty = if stage.is_list() { Type::list(self.record.clone()) } else { self.record.clone() };
            self.visible.set(&stage.name, ty.clone());
            self.row.add(&stage.name, ty)?;
        }
        self.stages.push(stage);
        Ok(())
    }

    pub(crate) fn row(&self) -> &Schema {
        &self.row
    }

    /// The stage that `name` stands for in the condition of the stage at `index`.
    pub(crate) fn stage_before(&self, index: usize, name: &str) -> Option<&Stage> {
        self.stages[..index].iter().find(|stage| !stage.is_absent && stage.name == name)
    }

    /// What its conditions read of the records.
    pub(crate) fn conditions_read(&self) -> FieldSet {
        let mut all = FieldSet::default();
        for (index, stage) in self.stages.iter().enumerate() {
            let mut reads: FieldSet = stage.condition.iter().map(|condition| condition.reads()).collect();
            reads.names.retain(|name| *name != Self::PREVIOUS && self.stage_before(index, name).is_none());
            all.add(&reads.of_nested(self.nesting).with(&reads.names));
        }
        all
    }

    /// What a path into its row leads to, if following it cannot fail.
    pub(crate) fn part<'a>(&'a self, path: &'a [SmolStr]) -> Option<Part<'a>> {
        let stage = |name| self.stage_before(self.stages.len(), name);
        match path {
            [name] if *name == Self::START => Some(Part::Start),
            [name] if *name == Self::END => Some(Part::End),
            [name] => {
                let key = self.by.names().as_slice().iter().position(|own| own == name);
                key.map(Part::Key).or_else(|| stage(name).map(Part::Stage))
            }
            [name, field] => {
                stage(name).filter(|stage| !stage.is_list()).map(|stage| Part::Field(stage, field))
            }
            _ => None,
        }
    }

    /// The pattern, if it has a stage. `with_condition` adds the condition to the stage at an index.
    pub(crate) fn pattern<T>(
        &self,
        with_condition: impl Fn(usize, pattern::Stage<T>) -> pattern::Stage<T>,
    ) -> Option<Pattern<T>> {
        self.pattern_of(self.stages.iter(), with_condition)
    }

    fn pattern_of<'a, T>(
        &self,
        stages: impl Iterator<Item = &'a Stage>,
        with_condition: impl Fn(usize, pattern::Stage<T>) -> pattern::Stage<T>,
    ) -> Option<Pattern<T>> {
        let mut stages =
            stages.enumerate().map(|(index, Stage { name, least, most, follows, is_absent, .. })| {
                let start = if *is_absent { pattern::Stage::absent } else { pattern::Stage::new };
                let times = (Bound::Included(*least), most.map_or(Bound::Unbounded, Bound::Included));
                with_condition(index, start(name.as_str()).repeats(times).follows(*follows))
            });
        let first = Pattern::starting(stages.next()?).overlap(self.overlap);
        let pattern = self.within.into_iter().fold(stages.fold(first, Pattern::then), Pattern::within);
        Some(self.max_partial_matches.into_iter().fold(pattern, Pattern::max_partial_matches))
    }
}
