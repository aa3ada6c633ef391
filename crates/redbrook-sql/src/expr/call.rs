//! Calls: of functions, of aggregates, and in SQL's keyword forms such as `extract(hour from t)`.

use smol_str::SmolStr;
use sqlparser::ast::{
    CeilFloorKind, DateTimeField, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, TrimWhereField,
};

use super::code::Code;
use super::compile::{Compiler, unsupported};
use super::typed::{Typed, Want};
use super::{Expression, functions, lambda, literal};
use crate::aggregate;
use crate::problem::Problem;
use crate::schema::{Schema, Type};
use crate::value::{Field, Value};

/// An aggregate as it is written.
pub struct AggregateCall {
    pub name: String,
    /// The whole call, spelt the same way however the user spaced it.
    pub text: String,
    /// Empty for `count(*)`.
    pub arguments: Vec<Expression>,
    pub distinct: bool,
    pub filter: Option<Expression>,
}

/// Collects the aggregates that expressions call.
pub trait Aggregation {
    /// The records that are aggregated.
    fn input(&self) -> &Schema;

    /// Takes a call, and gives the field under which its result will be found, and its type.
    fn add(&mut self, call: AggregateCall) -> Result<(SmolStr, Type), Problem>;
}

impl Compiler<'_> {
    pub(super) fn call(&mut self, call: &Function) -> Result<Typed, Problem> {
        let written = call.name.to_string();
        let name = written.to_lowercase();
        let (arguments, distinct) = arguments(call)?;
        let result = if aggregate::NAMES.contains(&name.as_str()) {
            self.aggregate(call, name, &arguments, distinct)
        } else if !functions::names().any(|known| known == name) {
            let aggregates = if self.aggregation.is_some() { aggregate::NAMES } else { &[] };
            Err(Problem::unknown("function", &written, aggregates.iter().copied().chain(functions::names())))
        } else if distinct || call.filter.is_some() {
            Err(Problem::new(format!("`{name}` is not an aggregate, so it takes no `distinct` or `filter`")))
        } else {
            self.function(&name, &arguments)
        };
        result.map_err(|problem| problem.about(&written))
    }

    fn aggregate(
        &mut self,
        call: &Function,
        name: String,
        arguments: &[&Expr],
        distinct: bool,
    ) -> Result<Typed, Problem> {
        let depth = self.depth;
        let Some(aggregation) = &mut self.aggregation else {
            return Err(Problem::new(format!("the aggregate `{name}` cannot be used here"))
                .help("aggregates go under a step's `aggregate`, and not inside one another"));
        };
        let compile = |tree: &Expr| {
            let mut inner = Compiler::new(aggregation.input(), None);
            inner.depth = depth;
            inner.finish("", tree)
        };
        let mut arguments = arguments.iter().copied().map(compile).collect::<Result<Vec<_>, _>>()?;
        let mut filter = call.filter.as_deref().map(|tree| compile(tree)?.expect(Want::Bool)).transpose()?;
        lambda::check_reads_no_parameter(&self.scopes, arguments.iter().chain(&filter))?;
        // Printing recurses, so it waits until the parts are known to be shallow.
        let text = format!("{name}{}", &call.to_string()[call.name.to_string().len()..]);
        arguments.iter_mut().chain(&mut filter).for_each(|part| part.text.clone_from(&text));
        let (field, ty) = aggregation.add(AggregateCall { name, text, arguments, distinct, filter })?;
        Ok(Typed::new(Code::Field(Field::new(field)), ty))
    }

    pub(super) fn keyword_call(&mut self, tree: &Expr) -> Result<Typed, Problem> {
        let (name, arguments) = match tree {
            Expr::Extract { field, expr, .. } => {
                let part = Value::string(field.to_string().trim_matches('\'').to_lowercase());
                ("date_part", vec![Typed::constant(part), self.compile(expr)?])
            }
            Expr::AtTimeZone { timestamp, time_zone } => ("timezone", self.all([&**time_zone, timestamp])?),
            Expr::Position { expr, r#in } => ("strpos", self.all([&**r#in, expr])?),
            Expr::Ceil { expr, field } | Expr::Floor { expr, field } => {
                let mut arguments = self.all([&**expr])?;
                match field {
                    CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => {}
                    CeilFloorKind::Scale(places) => arguments.push(literal::scalar(&places.value)?),
                    CeilFloorKind::DateTimeField(_) => return Err(unsupported().help("use `date_trunc`")),
                }
                (if matches!(tree, Expr::Ceil { .. }) { "ceil" } else { "floor" }, arguments)
            }
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let mut arguments = self.all(
                    [Some(expr), substring_from.as_ref(), substring_for.as_ref()]
                        .into_iter()
                        .flatten()
                        .map(|tree| &**tree),
                )?;
                if substring_from.is_none() && substring_for.is_some() {
                    arguments.insert(1, Typed::constant(Value::Int(1)));
                }
                ("substr", arguments)
            }
            Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    Some(TrimWhereField::Both) | None => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                (name, self.all(std::iter::once(&**expr).chain(characters))?)
            }
            _ => return Err(unsupported()),
        };
        functions::call(name, arguments)
    }
}

/// A call's arguments, of which `*` is none, and whether they are `distinct`.
fn arguments(call: &Function) -> Result<(Vec<&Expr>, bool), Problem> {
    let plain = call.parameters == FunctionArguments::None
        && call.within_group.is_empty()
        && call.null_treatment.is_none()
        && call.over.is_none();
    let list = match &call.args {
        FunctionArguments::None if plain => return Ok((Vec::new(), false)),
        FunctionArguments::List(list) if plain && list.clauses.is_empty() => list,
        _ => return Err(unsupported()),
    };
    let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    if let [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] = list.args[..] {
        return Ok((Vec::new(), distinct));
    }
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Ok(tree),
        _ => Err(unsupported()),
    });
    Ok((arguments.collect::<Result<_, _>>()?, distinct))
}
