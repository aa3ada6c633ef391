//! Calls: of functions, of aggregates, and in SQL's keyword forms such as `extract(hour from t)`.

use smol_str::SmolStr;
use sqlparser::ast::{
    CeilFloorKind, DateTimeField, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArgumentClause, FunctionArguments, OrderByExpr, OrderBySort, TrimWhereField,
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
    pub order: Vec<SortedBy>,
    /// With its own spelling.
    pub filter: Option<(String, Expression)>,
}

/// One item of an aggregate's `order by`.
pub struct SortedBy {
    pub by: Expression,
    pub is_descending: bool,
    pub nulls_first: bool,
}

/// Collects the aggregates that expressions call.
pub trait Aggregation {
    /// The records that are aggregated.
    fn input(&self) -> &Schema;

    /// How messages show the calls, where that is not as their trees are spelt.
    fn shown(&self) -> Option<&str>;

    /// Takes a call, and gives the field under which its result will be found, and its type.
    fn add(&mut self, call: AggregateCall) -> Result<(SmolStr, Type), Problem>;
}

impl Compiler<'_> {
    pub(super) fn call(&mut self, call: &Function) -> Result<Typed, Problem> {
        let written = call.name.to_string();
        let name = written.to_lowercase();
        let (arguments, distinct, order) = arguments(call)?;
        let result = if aggregate::NAMES.contains(&name.as_str()) {
            self.aggregate(call, name, &arguments, distinct, order)
        } else if !functions::names().any(|known| known == name) {
            let aggregates = if self.aggregation.is_some() { aggregate::NAMES } else { &[] };
            Err(Problem::unknown("function", &written, aggregates.iter().copied().chain(functions::names())))
        } else if distinct || !order.is_empty() || call.filter.is_some() {
            Err(Problem::new(format!(
                "`{name}` is not an aggregate, so it takes no `distinct`, `order by` or `filter`"
            )))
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
        order: &[OrderByExpr],
    ) -> Result<Typed, Problem> {
        let depth = self.depth;
        let Some(aggregation) = &mut self.aggregation else {
            return Err(Problem::new(format!("the aggregate `{name}` cannot be used here")).help(
                "aggregates go in a query's `select` or `having`, or under a step's `aggregate`, \
                       and not inside one another",
            ));
        };
        let compile = |tree: &Expr| {
            let mut inner = Compiler::new(aggregation.input(), None);
            inner.depth = depth;
            inner.finish("", tree)
        };
        let sorted = |part: &OrderByExpr| {
            if part.with_fill.is_some() || matches!(part.options.sort, Some(OrderBySort::Using(_))) {
                return Err(unsupported());
            }
            let by = compile(&part.expr)?;
            if distinct && !arguments.contains(&&part.expr) {
                return Err(Problem::new(format!(
                    "with `distinct`, `{name}` can be ordered only by its argument"
                ))
                .help(format!(
                    "leave out `distinct`, or write as in `{name}(distinct page order by page)`"
                )));
            }
            let is_descending = part.options.sort == Some(OrderBySort::Desc);
            Ok(SortedBy { by, is_descending, nulls_first: part.options.nulls_first == Some(true) })
        };
        let mut compiled = arguments.iter().copied().map(compile).collect::<Result<Vec<_>, _>>()?;
        let mut order = order.iter().map(sorted).collect::<Result<Vec<_>, _>>()?;
        let mut filter = call.filter.as_deref().map(|tree| compile(tree)?.expect(Want::Bool)).transpose()?;
        let parts = compiled.iter().chain(order.iter().map(|part| &part.by)).chain(&filter);
        lambda::check_reads_no_parameter(&self.scopes, parts)?;
        // Printing recurses, so it waits until the parts are known to be shallow.
        let text = format!("{name}{}", &call.to_string()[call.name.to_string().len()..]);
        let parts = compiled.iter_mut().chain(order.iter_mut().map(|part| &mut part.by)).chain(&mut filter);
        parts.for_each(|part| aggregation.shown().unwrap_or(&text).clone_into(&mut part.text));
        let filter = call.filter.as_ref().map(ToString::to_string).zip(filter);
        let (field, ty) =
            aggregation.add(AggregateCall { name, text, arguments: compiled, distinct, order, filter })?;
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

/// A call's arguments, of which `*` is none, whether they are `distinct`, and their `order by`.
fn arguments(call: &Function) -> Result<(Vec<&Expr>, bool, &[OrderByExpr]), Problem> {
    let plain = call.parameters == FunctionArguments::None
        && call.within_group.is_empty()
        && call.null_treatment.is_none()
        && call.over.is_none();
    let list = match &call.args {
        FunctionArguments::None if plain => return Ok((Vec::new(), false, &[])),
        FunctionArguments::List(list) if plain => list,
        _ => return Err(unsupported()),
    };
    let order = match &list.clauses[..] {
        [] => &[][..],
        [FunctionArgumentClause::OrderBy(order)] => order,
        _ => return Err(unsupported()),
    };
    let distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    if let [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] = list.args[..] {
        return Ok((Vec::new(), distinct, order));
    }
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Ok(tree),
        _ => Err(unsupported()),
    });
    Ok((arguments.collect::<Result<_, _>>()?, distinct, order))
}
