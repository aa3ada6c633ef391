//! `explode`: a record for each item of a list, with the item in the list's place.

use std::sync::Arc;

use redbrook_flow::Stream;
use redbrook_sql::expr::{Expression, Want};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::FieldSet;
use redbrook_sql::value::{Fault, Field, Record, Value};

use super::{Step, named};
use crate::pipeline::{Build, Upstream};
use crate::yaml::Spanned;

pub(super) type Model = Spanned<String>;

struct Explode(Field);

pub(super) fn compile(model: &Model, upstream: &mut Upstream) -> Result<Arc<dyn Step>, Problem> {
    if model.contains(['.', '(', '[']) && !upstream.schema.lists(model) {
        let problem = model.problem("`explode` takes the name of a field");
        return Err(problem.help(format!("first `set` a field to `{}`, and explode that", **model)));
    }
    let list = model.check(|name| Expression::path(&[name], &upstream.schema)?.expect(Want::List))?;
    let field = Field::new(model.as_str());
    upstream.schema.set(field.name(), list.ty().item());
    Ok(Arc::new(Explode(field)))
}

impl Explode {
    fn apply(&self, record: &Record) -> Result<impl Iterator<Item = Record> + use<>, Fault> {
        let name = self.0.name().clone();
        let items = match self.0.get(record) {
            Value::List(items) => Arc::clone(items),
            Value::Null => Arc::default(),
            other => return Err(format!("cannot explode `{name}`: {}", other.is_not("a list"))),
        };
        let record = record.clone();
        Ok((0..items.len()).map(move |index| {
            let mut copy = record.clone();
            copy.set(name.clone(), items[index].clone());
            copy
        }))
    }
}

impl Step for Explode {
    fn required(&self, after: FieldSet) -> FieldSet {
        after.with([self.0.name()])
    }

    fn attach(
        self: Arc<Self>,
        input: Stream<Record>,
        id: Option<&str>,
        _: &Build,
    ) -> Result<Stream<Record>, Problem> {
        Ok(named(input.try_flat_map(move |record| self.apply(record)), id))
    }
}
