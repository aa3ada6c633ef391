//! A bound query: a tree of relational operators over [`Column`]s.
//!
//! No operator lists the columns that it only passes on. Which of them travel is decided when the tree is emitted.

use std::time::Duration;

use sqlparser::ast::WindowFrame;
use sqlparser::tokenizer::Location;

use super::columns::{ColumnSet, Columns, ScanId};
use super::scalar::{Column, Scalar};

#[derive(Clone)]
pub(super) struct Relation {
    pub operator: Operator,
    pub inputs: Vec<Relation>,
}

/// A column, and its value.
pub(super) type Definition = (Column, Scalar);

#[derive(Clone)]
pub(super) enum Operator {
    Scan(ScanId),
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Scalar>>,
    },
    /// The conditions are tested in turn.
    Filter(Vec<Scalar>),
    /// No value reads another of these columns.
    Compute(Vec<Definition>),
    Unnest(Definition),
    Windows(Windows),
    Join(Join),
    /// A key that is a mere column stays that column.
    Group {
        keys: Vec<Definition>,
        calls: Vec<Definition>,
    },
    Over {
        partition: Partition,
        calls: Vec<WindowCall>,
    },
    /// Keeps the rows whose places are above `skip`, and at most `last`.
    Limit {
        partition: Partition,
        skip: u64,
        last: u64,
    },
    /// Each input has a list of the columns that become `columns`.
    Union {
        columns: Vec<Column>,
        of: [Vec<Column>; 2],
        place: Location,
    },
}

/// `tumble`, `hop` or `session`.
#[derive(Clone)]
pub(super) struct Windows {
    pub time: Scalar,
    /// For a session, its gap.
    pub size: Duration,
    /// A session has none.
    pub every: Option<Duration>,
    pub bounds: [Column; 2],
    /// For the time of the row before, by which sessions are found where no watermark closes them.
    pub previous: Column,
    pub place: Location,
}

#[derive(Clone)]
pub(super) struct Join {
    pub kind: JoinKind,
    pub on: Vec<Scalar>,
    /// The time at which the right input is looked at.
    pub as_of: Option<Scalar>,
    pub place: Location,
}

/// A right join is a left one with its inputs exchanged.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Says in this column whether a left row has a partner.
    Mark(Column),
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Partition {
    pub by: Vec<Scalar>,
    pub order: Vec<Sort>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Sort {
    pub by: Scalar,
    pub is_descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone)]
pub(super) struct WindowCall {
    pub column: Column,
    /// Without its `over`.
    pub call: Scalar,
    pub frame: Option<WindowFrame>,
}

impl JoinKind {
    pub(super) fn gives_right_columns(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Full)
    }
}

impl Partition {
    pub(super) fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.by.iter().chain(self.order.iter().map(|sort| &sort.by))
    }
}

impl Operator {
    /// All that it evaluates.
    pub(super) fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Scan(_) | Self::Union { .. } => Vec::new(),
            Self::Values { rows, .. } => rows.iter().flatten().collect(),
            Self::Filter(conditions) => conditions.iter().collect(),
            Self::Compute(definitions) => definitions.iter().map(|(_, value)| value).collect(),
            Self::Unnest((_, list)) => vec![list],
            Self::Windows(windows) => vec![&windows.time],
            Self::Join(join) => join.on.iter().chain(&join.as_of).collect(),
            Self::Group { keys, calls } => keys.iter().chain(calls).map(|(_, value)| value).collect(),
            Self::Over { partition, calls } => {
                partition.scalars().chain(calls.iter().map(|it| &it.call)).collect()
            }
            Self::Limit { partition, .. } => partition.scalars().collect(),
        }
    }

    /// The columns that it gives, beside any that it passes on.
    pub(super) fn own_columns(&self, all: &Columns) -> Vec<Column> {
        match self {
            Self::Scan(scan) => all
                .scan(*scan)
                .fields
                .iter()
                .map(|(_, column)| *column)
                .chain([all.scan(*scan).whole])
                .collect(),
            Self::Values { columns, .. } | Self::Union { columns, .. } => columns.clone(),
            Self::Compute(definitions) => definitions.iter().map(|(column, _)| *column).collect(),
            Self::Unnest((column, _)) | Self::Join(Join { kind: JoinKind::Mark(column), .. }) => {
                vec![*column]
            }
            Self::Windows(windows) => windows.bounds.into(),
            Self::Group { keys, calls } => keys.iter().chain(calls).map(|(column, _)| *column).collect(),
            Self::Over { calls, .. } => calls.iter().map(|call| call.column).collect(),
            Self::Filter(_) | Self::Join(_) | Self::Limit { .. } => Vec::new(),
        }
    }
}

impl Relation {
    pub(super) fn leaf(operator: Operator) -> Self {
        Self { operator, inputs: Vec::new() }
    }

    /// Puts an operator on top of it.
    pub(super) fn then(self, operator: Operator) -> Self {
        Self { operator, inputs: vec![self] }
    }

    pub(super) fn filter(self, conditions: Vec<Scalar>) -> Self {
        if conditions.is_empty() { self } else { self.then(Operator::Filter(conditions)) }
    }

    pub(super) fn compute(self, definitions: Vec<Definition>) -> Self {
        if definitions.is_empty() { self } else { self.then(Operator::Compute(definitions)) }
    }

    pub(super) fn join(self, kind: JoinKind, right: Self, on: Vec<Scalar>, place: Location) -> Self {
        Self { operator: Operator::Join(Join { kind, on, as_of: None, place }), inputs: vec![self, right] }
    }

    /// Takes apart a relation whose operator has one input.
    pub(super) fn peel(mut self) -> (Operator, Self) {
        (self.operator, self.inputs.swap_remove(0))
    }

    /// The columns of its rows.
    pub(super) fn columns(&self, all: &Columns) -> ColumnSet {
        let passed = match &self.operator {
            Operator::Group { .. } | Operator::Union { .. } => 0,
            Operator::Join(join) if !join.kind.gives_right_columns() => 1,
            _ => self.inputs.len(),
        };
        let mut columns = ColumnSet::from_iter(self.operator.own_columns(all));
        self.inputs[..passed].iter().for_each(|input| columns.append(&mut input.columns(all)));
        columns
    }

    /// The columns of an outer query that it reads.
    pub(super) fn outer_columns(&self, all: &Columns) -> ColumnSet {
        let (mut read, mut given) = (ColumnSet::new(), ColumnSet::new());
        self.visit(&mut |operator| {
            read.extend(operator.scalars().into_iter().flat_map(Scalar::columns));
            given.extend(operator.own_columns(all));
        });
        &read - &given
    }

    pub(super) fn visit(&self, f: &mut dyn FnMut(&Operator)) {
        f(&self.operator);
        self.inputs.iter().for_each(|input| input.visit(f));
    }

    /// Whether it is known to have one row at most.
    pub(super) fn is_single(&self, all: &Columns) -> bool {
        let inputs_are = || self.inputs.iter().all(|input| input.is_single(all));
        match &self.operator {
            Operator::Scan(scan) => all.scan(*scan).is_single,
            Operator::Values { rows, .. } => rows.len() <= 1,
            Operator::Group { keys, .. } => keys.is_empty() || inputs_are(),
            Operator::Limit { partition, skip, last } => {
                (partition.by.is_empty() && last.saturating_sub(*skip) <= 1) || inputs_are()
            }
            Operator::Join(join) if !join.kind.gives_right_columns() => self.inputs[0].is_single(all),
            Operator::Join(join) => join.kind != JoinKind::Full && inputs_are(),
            Operator::Filter(_) | Operator::Compute(_) | Operator::Over { .. } => inputs_are(),
            Operator::Unnest(_) | Operator::Windows(_) | Operator::Union { .. } => false,
        }
    }
}

/// One row with no columns, as a `select` with no `from` reads.
impl Default for Relation {
    fn default() -> Self {
        Self::leaf(Operator::Values { columns: Vec::new(), rows: vec![Vec::new()] })
    }
}
