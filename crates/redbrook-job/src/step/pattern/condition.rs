//! A stage's `where`, which reads the record's fields and the stages before it.

use redbrook_flow::pattern::{SoFar, Stage};
use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::{Demand, FieldSet, Schema, Type};
use redbrook_sql::value::{Fault, Field, Record};
use smol_str::SmolStr;

use super::Keyed;
use super::stage::StageField;

/// The record just before in the match, by which a stage that repeats can compare each of its records with the last.
pub(super) const PREVIOUS: SmolStr = SmolStr::new_inline("match_previous");

/// What the next stage's condition can name.
pub(super) struct Visible {
    schema: Schema,
    record: Type,
    pub(super) stages: Vec<StageField>,
    pub(super) demand: Demand,
}

impl Visible {
    pub(super) fn new(input: &Schema) -> Self {
        let (watched, demand) = input.clone().watched();
        let (mut schema, record) = (input.clone(), Type::Object(watched.into()));
        schema.set(&PREVIOUS, record.clone());
        Self { schema, record, stages: Vec::new(), demand }
    }

    /// Adds a stage, and gives the type of its field.
    pub(super) fn add(&mut self, stage: StageField) -> Type {
        let ty = if stage.is_list { Type::list(self.record.clone()) } else { self.record.clone() };
        self.schema.set(&stage.name, ty.clone());
        self.stages.push(stage);
        ty
    }

    fn stage(&self, name: &str) -> Option<&StageField> {
        self.stages.iter().find(|stage| stage.name == name)
    }
}

pub(super) struct Condition {
    test: Expression,
    inputs: Vec<Input>,
}

/// What a name in a condition stands for.
enum Input {
    Field(Field),
    Stage(StageField),
    Previous,
}

impl Condition {
    /// `unmatched` names this stage and those after it.
    pub(super) fn compile<'a>(
        text: &str,
        visible: &Visible,
        unmatched: impl Iterator<Item = &'a SmolStr>,
    ) -> Result<Self, Problem> {
        let test = Expression::compile(text, &visible.schema).and_then(|test| test.expect(Want::Bool));
        // In JSON, `later.amount` would pass for a field that is always null.
        let names = |name: &SmolStr| match &test {
            Ok(test) => test.reads().contains(name),
            Err(problem) => problem.word.as_deref() == Some(name),
        };
        let mut reached_into = unmatched.filter(|name| text.contains(&format!("{name}.")));
        if let Some(name) = reached_into.find(|name| names(name) && !visible.schema.lists(name)) {
            return Err(Problem::new(format!("`{name}` is not an earlier stage, so it has no record yet")).about(name).help(
                "the record being tested goes by its fields alone, as in `amount > 5`; if this is a field, rename the stage",
            ));
        }
        let test =
            test.map_err(|problem| match problem.word.as_deref().and_then(|word| visible.stage(word)) {
                Some(stage) => problem
                    .help(format!("here `{}` is the earlier stage; to read a field, rename it", stage.name)),
                None => problem,
            })?;
        let input = |name: &SmolStr| match visible.stage(name) {
            Some(stage) => Input::Stage(stage.clone()),
            None if *name == PREVIOUS => Input::Previous,
            None => {
                visible.demand.add(&FieldSet::default().with([name]));
                Input::Field(Field::new(name.clone()))
            }
        };
        let inputs = FieldSet::default().with(test.reads()).names.iter().map(input).collect();
        Ok(Self { test, inputs })
    }

    pub(super) fn apply_to(self, stage: Stage<Keyed>) -> Stage<Keyed> {
        if self.inputs.iter().all(|input| matches!(input, Input::Field(_))) {
            stage.try_when(move |keyed| self.test.holds(&keyed.record))
        } else {
            stage.try_when_after(move |keyed, so_far| self.holds_after(&keyed.record, so_far))
        }
    }

    fn holds_after(&self, record: &Record, so_far: &SoFar<'_, Keyed>) -> Result<bool, Fault> {
        let mut named = Record::with_capacity(self.inputs.len());
        for input in &self.inputs {
            match input {
                Input::Field(field) => named.push(field.name().clone(), field.get(record).clone()),
                Input::Stage(stage) => named.push(stage.name.clone(), stage.value(so_far.all(&stage.name))),
                Input::Previous => {
                    named.push(PREVIOUS, so_far.previous().map(Keyed::value).unwrap_or_default())
                }
            }
        }
        self.test.holds(&named)
    }
}
