//! Patterns.

use redbrook_flow::Stream;
use redbrook_flow::pattern::{self, SoFar};
use smol_str::SmolStr;

use super::keyed::Keyed;
use super::{Id, Input, damaged};
use crate::plan::{Match, Part, Stage};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Field, Key, Names, Record, Value};

pub(super) fn lower(
    node: &Match,
    Input { records, packer }: Input,
    id: Id,
) -> Result<Stream<Record>, Problem> {
    let pattern = node.pattern(|index, stage| with_condition(node, index, stage));
    let pattern = pattern.ok_or_else(|| Problem::new("the pattern has no stages"))?;
    let (by, rows) = (node.by.clone(), Rows::new(node));
    let keyed = records
        .try_map(move |record| Ok::<_, Fault>(Keyed { by: by.key(record)?, record: packer.pack(record)? }));
    let matches = id.name_part("input", keyed).key_by(|keyed| keyed.by.clone()).pattern(pattern).matches();
    Ok(id
        .name(matches.version(&node.by.version()))
        .map_or_reject(move |found| rows.row(&found).map_err(damaged)))
}

/// A stage's record, or null if it has none.
fn object(keyed: Option<&Keyed>) -> Result<Value, Fault> {
    keyed.map_or(Ok(Value::Null), |keyed| keyed.record.unpack().map(Value::object))
}

fn objects<'a>(all: impl IntoIterator<Item = &'a Keyed>) -> Result<Value, Fault> {
    all.into_iter().map(Some).map(object).collect::<Result<Vec<_>, _>>().map(Value::list)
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
    let is_plain = operands.iter().all(|operand| matches!(operand, Operand::Field(_)));
    let names = Names::new(condition.reads().names.iter().cloned());
    let holds = move |keyed: &Keyed, so_far: Option<&SoFar<'_, Keyed>>| {
        let mut record = Record::of_nulls(&names);
        for (slot, operand) in operands.iter().enumerate() {
            let slot = record.slot_mut(slot);
            match (operand, so_far) {
                (Operand::Field(field), _) => field.read_into(&keyed.record, slot)?,
                (_, None) => {}
                (Operand::Record(stage), Some(so_far)) => *slot = object(so_far.last(stage))?,
                (Operand::Records(stage), Some(so_far)) => *slot = objects(so_far.all(stage))?,
                (Operand::Previous, Some(so_far)) => *slot = object(so_far.previous())?,
            }
        }
        condition.holds(&record)
    };
    match is_plain {
        true => stage.try_when(move |keyed| holds(keyed, None)),
        false => {
            stage.try_when_after(move |keyed: &Keyed, so_far: &SoFar<'_, Keyed>| holds(keyed, Some(so_far)))
        }
    }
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
    fn row(&self, found: &pattern::Match<Key, Keyed>) -> Result<Record, Fault> {
        let values = self.1.iter().map(|column| match column {
            Column::Key(index, ty) => {
                Ok(found.key.parts().get(*index).map_or(Value::Null, |part| ty.of_key_part(part)))
            }
            Column::Start => Ok(Value::Timestamp(found.start)),
            Column::End => Ok(Value::Timestamp(found.end)),
            Column::Record(stage) => object(found.first(stage)),
            Column::Records(stage) => objects(found.all(stage)),
            Column::Field(stage, field) => {
                found.first(stage).map_or(Ok(Value::Null), |it| field.read(&it.record))
            }
        });
        Record::try_of(&self.0, values)
    }
}
