//! A result whose rows can be taken back, and the change events that a sink gets of it if it keeps no rows.

use std::sync::LazyLock;

use redbrook_flow::{Stream, Update, Weighted};
use redbrook_sql::lower::unless_retracted;
use redbrook_sql::plan::{NodeId, Op, Plan};
use redbrook_sql::value::{Fault, Key, Names, Packer, Record, Row, Value};
use smol_str::SmolStr;

static EVENT: LazyLock<Names> = LazyLock::new(|| Names::new(["op", "before", "after"]));

pub(crate) type Changes = Stream<Weighted<Record>>;

/// What a sink needs to know of such a result.
pub(crate) struct Changing {
    /// The fields that tell its rows apart, if any are known to.
    pub(super) key: Option<Vec<SmolStr>>,
    /// Whether all rows of one key come from the same task.
    is_partitioned_by_key: bool,
    /// Names the state of the steps that the sink adds.
    pub(super) id: String,
}

impl Changing {
    pub(crate) fn of(plan: &Plan, node: NodeId) -> Option<Self> {
        let output = &plan[node].output;
        let is_row_by_row = |op: &Op| matches!(op, Op::Filter(_) | Op::Project(_) | Op::Extend(_));
        let chain = std::iter::successors(Some(node), |&node| Some(plan[node].inputs.first()?.from));
        let maker = chain.map(|node| &plan[node].op).find(|op| !is_row_by_row(op));
        output.changes().then(|| Self {
            key: output.key.clone(),
            is_partitioned_by_key: matches!(maker, Some(Op::Table(_) | Op::Group(_))),
            id: String::new(),
        })
    }

    pub(crate) fn named(self, id: String) -> Self {
        Self { id, ..self }
    }

    /// The key, for a message that suggests it.
    pub(super) fn likely_key(&self) -> String {
        self.key.as_ref().filter(|key| !key.is_empty()).map_or("id".into(), |key| key.join(", "))
    }

    /// Its change events, whose rows are as `packer` makes them. An update of the fields in `by` is a delete and an
    /// insert, since the two rows go to different places.
    pub(crate) fn events(&self, changes: Changes, by: &[SmolStr], packer: Packer) -> Stream<Record> {
        let names = self.key.as_ref().map(|key| [key, by].concat());
        let is_scattered = names.is_some() && !self.is_partitioned_by_key;
        let key_of =
            move |row: &Record| Some(Key::from_iter(names.as_ref()?.iter().map(|name| row.get(name))));
        let keyed = changes.try_flat_map(move |change| {
            let row = unless_retracted(change.weight, packer.pack(&change.row))?;
            Ok::<_, Fault>(row.map(|row| change.with((key_of(&change.row), row))))
        });
        let updates = match is_scattered {
            true => keyed
                .map(|Weighted { row: (key, row), weight }| (key, Weighted { row, weight }))
                .updates(&self.id),
            // It has no state, but its events go on from those of the same query alone.
            false => keyed.id(format!("rows-{}", self.id)).cumulative().updates_within_turns(),
        };
        updates
            .explode(|update| event(update).map(|event| std::iter::repeat_n(event, update.copies as usize)))
    }
}

fn event(Update { before, after, .. }: &Update<Row>) -> Result<Record, Fault> {
    let op = match (before, after) {
        (None, _) => "c",
        (_, None) => "d",
        _ => "u",
    };
    let object =
        |row: &Option<Row>| row.as_ref().map_or(Ok(Value::Null), |row| row.unpack().map(Value::object));
    Ok(Record::of(&EVENT, [Value::string(op), object(before)?, object(after)?]))
}

pub(crate) fn event_fields() -> Vec<SmolStr> {
    EVENT.as_slice().into()
}
