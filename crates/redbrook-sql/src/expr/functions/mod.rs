//! The functions. Each family is a table, in a file of its own.

mod arguments;
mod bits;
mod conditional;
mod encoding;
mod format;
mod json;
mod list;
mod matcher;
mod number;
mod pattern;
mod prepared;
mod text;
mod time;
mod time_part;
mod time_text;
mod to_char;

use std::ops::RangeInclusive;

use sqlparser::ast::Expr;

use self::arguments::Arguments;
pub(super) use self::bits::Bitwise;
pub(super) use self::list::item_at;
use self::prepared::Prepared;
pub(super) use self::text::join;
pub(super) use self::time::start_of_day;
use super::code::Code;
use super::compile::Compiler;
use super::lambda::Traversal;
use super::typed::{Typed, Want};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Value};

const FAMILIES: &[&[Function]] = &[
    conditional::FUNCTIONS,
    text::FUNCTIONS,
    pattern::FUNCTIONS,
    number::FUNCTIONS,
    bits::FUNCTIONS,
    encoding::FUNCTIONS,
    format::FUNCTIONS,
    time::FUNCTIONS,
    time_part::FUNCTIONS,
    time_text::FUNCTIONS,
    to_char::FUNCTIONS,
    list::FUNCTIONS,
    json::FUNCTIONS,
];

type Call = fn(Arguments) -> Result<Value, Fault>;
/// Works out the result's type from the type of the first argument.
type Gives = fn(&Type) -> Type;

const ANY: Gives = |_| Type::Any;
const BOOL: Gives = |_| Type::Bool;
const FLOAT: Gives = |_| Type::Float;
const INT: Gives = |_| Type::Int;
const SAME: Gives = Type::clone;
const TEXT: Gives = |_| Type::String;
const TEXTS: Gives = |_| Type::list(Type::String);
const TIMESTAMP: Gives = |_| Type::Timestamp;

#[derive(Clone, Copy)]
struct Function {
    /// Its name and aliases, with spaces between.
    names: &'static str,
    parameters: &'static [Want],
    /// How many of the last parameters may be left out.
    optional: usize,
    /// Whether the last parameter may be given any number of times.
    variadic: bool,
    /// Whether each call may give another result. It has no parameters, so it is never folded to a constant.
    volatile: bool,
    body: Body,
}

#[derive(Clone, Copy)]
enum Body {
    /// Called for each record, unless an argument is null: then the result is null.
    Strict(Gives, Call),
    /// Called for each record, nulls included.
    Lenient(Gives, Call),
    /// Called once, to compile the call.
    Compiled(fn(Vec<Typed>) -> Result<Typed, Problem>),
    /// Its second argument is a lambda.
    Traversal(Traversal),
}

const fn function(names: &'static str, parameters: &'static [Want], body: Body) -> Function {
    Function { names, parameters, optional: 0, variadic: false, volatile: false, body }
}

const fn strict(names: &'static str, parameters: &'static [Want], gives: Gives, call: Call) -> Function {
    function(names, parameters, Body::Strict(gives, call))
}

const fn lenient(names: &'static str, parameters: &'static [Want], gives: Gives, call: Call) -> Function {
    function(names, parameters, Body::Lenient(gives, call))
}

const fn compiled(
    names: &'static str,
    parameters: &'static [Want],
    compile: fn(Vec<Typed>) -> Result<Typed, Problem>,
) -> Function {
    function(names, parameters, Body::Compiled(compile))
}

impl Function {
    const fn optional(self, optional: usize) -> Self {
        Self { optional, ..self }
    }

    const fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    const fn volatile(self) -> Self {
        Self { volatile: true, ..self }
    }

    fn arity(&self) -> RangeInclusive<usize> {
        self.parameters.len() - self.optional..=if self.variadic { usize::MAX } else { self.parameters.len() }
    }

    fn wrong_arity(&self, name: &str, given: usize) -> Problem {
        let (least, most) = self.arity().into_inner();
        let count = match most {
            usize::MAX => format!("at least {least}"),
            _ if most == least => least.to_string(),
            _ => format!("{least} to {most}"),
        };
        let plural = if count.ends_with('1') { "" } else { "s" };
        Problem::new(format!("`{name}` takes {count} argument{plural}, not {given}"))
    }
}

fn all() -> impl Iterator<Item = &'static Function> {
    FAMILIES.iter().copied().flatten()
}

pub(crate) fn names<'a>() -> impl Iterator<Item = &'a str> {
    all().flat_map(|function| function.names.split(' '))
}

pub(super) fn takes_lambda(name: &str) -> bool {
    let traversals = all().filter(|function| matches!(function.body, Body::Traversal(_)));
    traversals.flat_map(|function| function.names.split(' ')).any(|own| own.eq_ignore_ascii_case(name))
}

/// The function of that name, if it takes so many arguments.
fn find(name: &str, given: usize) -> Result<&'static Function, Problem> {
    let function = all().find(|function| function.names.split(' ').any(|own| own == name));
    let function = function.ok_or_else(|| Problem::unknown("function", name, names()))?;
    if function.arity().contains(&given) { Ok(function) } else { Err(function.wrong_arity(name, given)) }
}

impl Compiler<'_> {
    pub(super) fn function(&mut self, name: &str, arguments: &[&Expr]) -> Result<Typed, Problem> {
        let function = find(name, arguments.len())?;
        self.is_volatile |= function.volatile;
        match function.body {
            Body::Traversal(traversal) => self.traverse(traversal, arguments),
            _ => call(name, self.all(arguments.iter().copied())?),
        }
    }
}

/// Checks and compiles a call.
pub(super) fn call(name: &str, arguments: Vec<Typed>) -> Result<Typed, Problem> {
    let function = find(name, arguments.len())?;
    let wanted = function.parameters.iter().chain(function.parameters.last().into_iter().cycle());
    let checked = arguments.into_iter().zip(wanted).map(|(argument, wanted)| argument.expect(*wanted));
    let arguments = checked.collect::<Result<Vec<_>, _>>()?;
    let first = arguments.first().map_or(Type::Null, |first| first.ty.clone());
    match function.body {
        Body::Strict(gives, call) => apply_strictly(arguments, gives(&first), call),
        Body::Lenient(gives, call) => apply(arguments, gives(&first), call),
        Body::Compiled(compile) => compile(arguments),
        Body::Traversal(_) => Err(Problem::new(format!("`{name}` takes a lambda"))),
    }
}

fn apply(
    arguments: Vec<Typed>,
    ty: Type,
    call: impl Fn(Arguments) -> Result<Value, Fault> + Send + Sync + 'static,
) -> Result<Typed, Problem> {
    let codes = arguments.into_iter().map(|argument| argument.code).collect();
    Ok(Typed::new(Code::apply(codes, move |values| call(Arguments(values)))?, ty))
}

fn apply_strictly(
    arguments: Vec<Typed>,
    ty: Type,
    call: impl Fn(Arguments) -> Result<Value, Fault> + Send + Sync + 'static,
) -> Result<Typed, Problem> {
    apply(arguments, ty, move |given| {
        if given.0.iter().any(|value| value.is_null()) { Ok(Value::Null) } else { call(given) }
    })
}

/// A length or a position as a value.
fn count(count: usize) -> Value {
    Value::Int(count as i64)
}
