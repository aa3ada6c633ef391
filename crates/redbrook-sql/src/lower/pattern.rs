//! Patterns.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_flow::pattern::{self, SoFar};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{Id, Input};
use crate::plan::{Match, Part, Stage};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Field, Key, Names, Record, Value};

pub(super) fn lower(
    node: &Match,
    Input { records, carry }: Input,
    id: Id,
) -> Result<Stream<Record>, Problem> {
    let pattern = node.pattern(|index, stage| with_condition(node, index, stage));
    let pattern = pattern.ok_or_else(|| Problem::new("the pattern has no stages"))?;
    let (by, rows) = (node.by.clone(), Rows::new(node));
    let keyed = records
        .try_map(move |record| by.key(record).map(|by| Keyed { by, record: Arc::new(carry.of(record)) }));
    let matches = id.name_part("input", keyed).key_by(|keyed| keyed.by.clone()).pattern(pattern).matches();
    Ok(id.name(matches.version(&node.by.version())).map(move |found| rows.row(&found)))
}

/// A record, shared by all the matches that hold it.
#[derive(Clone, Serialize, Deserialize)]
struct Keyed {
    by: Key,
    record: Arc<Record>,
}

impl Keyed {
    fn value(&self) -> Value {
        Value::Object(Arc::clone(&self.record))
    }
}

/// What a name in a condition stands for.
enum Operand {
    Field(Field),
    Record(SmolStr),
    Records(SmolStr),
    Previous,
}

fn with_condition(node: &Match, index: usize, stage: pattern::Stage<Keyed>) -> pattern::Stage<Keyed> {
    let Some(condition) = node.stages[index].condition.clone() else { return stage };
    let operand = |name: &SmolStr| match node.stage_before(index, name) {
        Some(stage) if stage.is_list() => Operand::Records(name.clone()),
        Some(_) => Operand::Record(name.clone()),
        None if *name == Match::PREVIOUS => Operand::Previous,
        None => Operand::Field(Field::new(name.clone())),
    };
    let operands: Vec<_> = condition.reads().names.iter().map(operand).collect();
    if operands.iter().all(|operand| matches!(operand, Operand::Field(_))) {
        return stage.try_when(move |keyed| condition.holds(&keyed.record));
    }
    let names = Names::new(condition.reads().names.iter().cloned());
    stage.try_when_after(move |keyed: &Keyed, so_far: &SoFar<'_, Keyed>| -> Result<bool, Fault> {
        let values = operands.iter().map(|operand| match operand {
            Operand::Field(field) => field.get(&keyed.record).clone(),
            Operand::Record(stage) => so_far.last(stage).map(Keyed::value).unwrap_or_default(),
            Operand::Records(stage) => Value::list(so_far.all(stage).into_iter().map(Keyed::value)),
            Operand::Previous => so_far.previous().map(Keyed::value).unwrap_or_default(),
        });
        condition.holds(&Record::of(&names, values))
    })
}

/// Makes the node's record of each match.
struct Rows(Names, Vec<Column>);

enum Column {
    Key(usize, Type),
    Start,
    End,
    Record(SmolStr),
    Records(SmolStr),
    Field(SmolStr, Field),
}

impl Rows {
    fn new(node: &Match) -> Self {
        let key_types: Vec<_> = node.by.fields().map(|(_, part)| part.ty()).collect();
        let column = |path: &[SmolStr]| match node.part(path).expect("only picks are fused") {
            Part::Key(index) => Column::Key(index, key_types[index].clone()),
            Part::Start => Column::Start,
            Part::End => Column::End,
            Part::Stage(stage) if stage.is_list() => Column::Records(stage.name.clone()),
            Part::Stage(Stage { name, .. }) => Column::Record(name.clone()),
            Part::Field(Stage { name, .. }, field) => Column::Field(name.clone(), Field::new(field.clone())),
        };
        match &node.fused {
            Some(fused) => {
                Self(fused.names().clone(), fused.fields().map(|(_, pick)| column(pick.as_path())).collect())
            }
            None => Self(
                Names::new(node.row().names().cloned()),
                node.row().names().map(std::slice::from_ref).map(column).collect(),
            ),
        }
    }

    #[inline]
    fn row(&self, found: &pattern::Match<Key, Keyed>) -> Record {
        let values = self.1.iter().map(|column| match column {
            Column::Key(index, ty) => {
                found.key.parts().get(*index).map_or(Value::Null, |part| ty.of_key_part(part))
            }
            Column::Start => Value::Timestamp(found.start),
            Column::End => Value::Timestamp(found.end),
            Column::Record(stage) => found.first(stage).map(Keyed::value).unwrap_or_default(),
            Column::Records(stage) => Value::list(found.all(stage).iter().map(Keyed::value)),
            Column::Field(stage, field) => {
                found.first(stage).map_or(Value::Null, |it| field.get(&it.record).clone())
            }
        });
        Record::of(&self.0, values)
    }
}
