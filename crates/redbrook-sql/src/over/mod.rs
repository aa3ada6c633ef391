//! Window functions: what each gives for a row, from the rows around it.

mod frame;
mod functions;
mod slide;
mod sort;

use std::fmt;
use std::sync::Arc;

use redbrook_flow::ordered::Ranking;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
    WindowFrame,
};

use self::frame::Frame;
pub(crate) use self::functions::Functions;
pub(crate) use self::sort::Sortable;
use crate::aggregate::{self, Contribution, Grouping, GroupingBuilder};
use crate::expr::{Expression, Want};
use crate::plan::Order;
use crate::problem::Problem;
use crate::projection::Projection;
use crate::schema::{FieldSet, Rest, Schema, Type};
use crate::value::Value;

/// The window functions that are neither rankings nor aggregates.
const PICKS: [&str; 4] = ["lag", "lead", "first_value", "last_value"];
/// SQL's others.
const UNSUPPORTED: [&str; 5] = ["ntile", "percent_rank", "cume_dist", "nth_value", "fill"];
/// The aggregates that go by the order of their rows, unless they have an `order by` of their own.
const IN_ORDER: &[&str] = &["first", "last", "array_agg", "list", "string_agg", "group_concat", "listagg"];
/// Those whose results, once two frames agree in them, stay equal as both gain the same rows. So do exact sums.
const STEADY: &[&str] = &["count", "count_if", "countif", "min", "max", "any_value", "bool_and", "bool_or"];

/// One window function, with its frame.
#[derive(Clone)]
pub(crate) struct OverCall {
    text: String,
    ty: Type,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Ranking(Ranking),
    Pick(Frame, Pick),
    Aggregate(Frame, Aggregated),
}

/// A value of the frame's first or last row. `lag` and `lead` have a frame of one.
#[derive(Clone)]
struct Pick {
    value: Arc<Expression>,
    /// For an empty frame. It reads the current row.
    default: Option<Arc<Expression>>,
    is_last: bool,
}

#[derive(Clone)]
struct Aggregated {
    growing: Grouping,
    /// The same, for a frame that loses rows. Without it, such a frame is added up anew.
    sliding: Option<Grouping>,
    is_steady: bool,
}

type Item = Sortable<Inputs>;

/// What the functions take from one row. All that can fail for it is evaluated before the shuffle.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inputs {
    /// What it is ordered by, if a frame measures that.
    measured: Value,
    /// One for each call.
    arguments: Arc<[Argument]>,
}

#[derive(Serialize, Deserialize)]
enum Argument {
    None,
    Pick(Value, Value),
    Aggregate(Contribution),
}

impl OverCall {
    /// `call` has no `over`, and its names are fields of `input`. `text` is how it is shown.
    pub(crate) fn compile(
        text: &str,
        call: &Function,
        frame: Option<&WindowFrame>,
        order: &[Order],
        input: &Schema,
    ) -> Result<Self, Problem> {
        let written = call.name.to_string();
        let name = written.to_lowercase();
        let (call, frame) = (respecting_nulls(call)?, Frame::compile(frame, order)?);
        // As `first` and `last` do wherever they are given an order, they then keep nulls.
        let is_pick = PICKS.contains(&name.as_str())
            || (matches!(name.as_str(), "first" | "last") && plain_arguments(&name, &call).is_ok());
        let compiled = if !is_pick && aggregate::NAMES.contains(&name.as_str()) {
            Aggregated::compile(text, &name, call, input).map(|(it, ty)| (Kind::Aggregate(frame, it), ty))
        } else if is_pick {
            plain_arguments(&name, &call).and_then(|arguments| pick(text, &name, &arguments, frame, input))
        } else if let Some(ranking) = Ranking::ALL.into_iter().find(|it| it.name() == name) {
            plain_arguments(&name, &call).and_then(|arguments| match arguments[..] {
                [] => Ok((Kind::Ranking(ranking), Type::Int)),
                _ => Err(Problem::new(format!("`{name}` takes no arguments"))
                    .help(format!("write `{name}() over (order by …)`"))),
            })
        } else if UNSUPPORTED.contains(&name.as_str()) {
            Err(Problem::new(format!("the window function `{name}` is not supported"))
                .help("work it out from `row_number`, `rank`, `lag`, `lead` and `count(*) over (…)`"))
        } else {
            let known = Ranking::ALL.map(Ranking::name).into_iter().chain(PICKS);
            Err(Problem::unknown("window function", &written, known.chain(aggregate::NAMES.iter().copied())))
        };
        let (kind, ty) = compiled.map_err(|problem| problem.about(&written))?;
        Ok(Self { text: text.into(), ty, kind })
    }

    pub(crate) fn ty(&self) -> &Type {
        &self.ty
    }

    pub(crate) fn reads(&self) -> FieldSet {
        match &self.kind {
            Kind::Ranking(_) => FieldSet::default(),
            Kind::Pick(_, pick) => pick.default.iter().chain([&pick.value]).map(|it| it.reads()).collect(),
            Kind::Aggregate(_, aggregated) => aggregated.growing.reads(),
        }
    }

    /// Whether a row's result can depend on rows that come after it and its peers.
    pub(crate) fn looks_ahead(&self) -> bool {
        self.frame().is_some_and(Frame::looks_ahead)
    }

    fn frame(&self) -> Option<&Frame> {
        match &self.kind {
            Kind::Ranking(_) => None,
            Kind::Pick(frame, _) | Kind::Aggregate(frame, _) => Some(frame),
        }
    }
}

impl Aggregated {
    fn compile(text: &str, name: &str, call: Function, input: &Schema) -> Result<(Self, Type), Problem> {
        let list = if let FunctionArguments::List(list) = &call.args { Some(list) } else { None };
        let is_distinct = list.is_some_and(|list| list.duplicate_treatment.is_some());
        let has_order = list.is_some_and(|list| !list.clauses.is_empty()) || !call.within_group.is_empty();
        let tree = Expr::Function(call);
        let grouping = |retracts| {
            let all_rows = Projection::new(Vec::<(SmolStr, Expression)>::new());
            let builder = GroupingBuilder::new(all_rows, &[], input)?;
            let mut builder = if retracts { builder.retracting() } else { builder };
            let result = builder.compile_tree(text, &tree)?;
            let ty = result.ty().clone();
            builder.add_output(&SmolStr::new_static("result"), result)?;
            Ok::<_, Problem>((builder.finish(), ty))
        };
        let (growing, ty) = grouping(false)?;
        let sliding = (has_order || !IN_ORDER.contains(&name)).then(|| grouping(true)).transpose()?;
        let is_exact_sum = name == "sum" && matches!(ty, Type::Int | Type::Decimal);
        let is_steady = !is_distinct && (STEADY.contains(&name) || is_exact_sum);
        Ok((Self { growing, sliding: sliding.map(|(grouping, _)| grouping), is_steady }, ty))
    }
}

fn pick(
    text: &str,
    name: &str,
    arguments: &[&Expr],
    frame: Frame,
    input: &Schema,
) -> Result<(Kind, Type), Problem> {
    let is_shift = matches!(name, "lag" | "lead");
    if arguments.is_empty() || arguments.len() > if is_shift { 3 } else { 1 } {
        let more = if is_shift { ", and may have an offset and a default" } else { "" };
        return Err(
            Problem::new(format!("`{name}` takes a value{more}")).help(format!("write `{name}(amount)`"))
        );
    }
    let offset = arguments.get(1).map_or(Ok(Some(Value::Int(1))), |offset| constant(offset))?;
    let offset = offset.and_then(|it| isize::try_from(it.to_i64()?).ok()).filter(|it| *it > isize::MIN);
    let offset = offset.ok_or_else(|| {
        Problem::new(format!("the offset of `{name}` is a constant whole number"))
            .help(format!("write it as in `{name}(amount, 2)`"))
    })?;
    let value = Expression::of_tree(text, arguments[0], input)?;
    // Quoted text takes the value's type.
    let wanted = match value.ty() {
        Type::Timestamp => Want::Timestamp,
        Type::Interval => Want::Interval,
        number if number.is_number() => Want::Number,
        _ => Want::Any,
    };
    let default =
        arguments.get(2).map(|it| Expression::of_tree(text, it, input)?.expect(wanted)).transpose()?;
    let other = default.as_ref().map_or(&Type::Null, Expression::ty);
    let ty = value.ty().either(other).ok_or_else(|| {
        Problem::new(format!(
            "`{name}` gives {}, but its default is {}",
            value.ty().describe(),
            other.describe()
        ))
        .help("convert one of them with `cast`")
    })?;
    let frame = if is_shift { Frame::of_row(if name == "lag" { -offset } else { offset }) } else { frame };
    let pick =
        Pick { value: value.into(), default: default.map(Arc::new), is_last: name.starts_with("last") };
    Ok((Kind::Pick(frame, pick), ty))
}

/// The call without `respect nulls`, which is what all functions do.
fn respecting_nulls(call: &Function) -> Result<Function, Problem> {
    let mut call = call.clone();
    let mut treatment = call.null_treatment.take();
    if let FunctionArguments::List(list) = &mut call.args {
        list.clauses.retain(|clause| {
            let FunctionArgumentClause::IgnoreOrRespectNulls(own) = clause else { return true };
            treatment = Some(*own);
            false
        });
    }
    if treatment == Some(NullTreatment::IgnoreNulls) {
        return Err(Problem::new("`ignore nulls` is not supported")
            .help("for the latest value that is not null, write `arg_max(x, at) filter (where x is not null) over (…)`")
            .about("ignore"));
    }
    Ok(call)
}

fn plain_arguments<'a>(name: &str, call: &'a Function) -> Result<Vec<&'a Expr>, Problem> {
    let argument = |argument: &'a FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => Some(tree),
        _ => None,
    };
    let is_plain =
        call.filter.is_none() && call.within_group.is_empty() && call.parameters == FunctionArguments::None;
    let arguments = match &call.args {
        FunctionArguments::List(list)
            if is_plain && list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            list.args.iter().map(argument).collect()
        }
        _ => None,
    };
    arguments.ok_or_else(|| {
        Problem::new(format!(
            "`{name}` is not an aggregate, so it takes no `*`, `distinct`, `filter` or `order by`"
        ))
        .help("put the order in `over (order by …)`, and a condition in `where`")
    })
}

/// An expression's value, if that is the same for every row.
fn constant(tree: &Expr) -> Result<Option<Value>, Problem> {
    Ok(Expression::of_tree("", tree, &Schema::new(Rest::Json))?.constant().cloned())
}

impl fmt::Display for OverCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
