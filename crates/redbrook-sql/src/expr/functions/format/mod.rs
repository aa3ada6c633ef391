//! `format`, with its `{}`, and `printf`, with its `%s`.

mod spec;

use self::spec::{Spec, eat, number};
use super::{Function, Prepared, apply_strictly, compiled};
use crate::expr::Want::{Any, Text};
use crate::expr::size::{bounded_text, check_size};
use crate::expr::typed::Typed;
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Value, excerpt};

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("format", &[Text, Any], |a| compile(a, Template::with_braces)).optional(1).variadic(),
    compiled("printf", &[Text, Any], |a| compile(a, Template::with_percents)).optional(1).variadic(),
];

fn compile(arguments: Vec<Typed>, parse: fn(&str) -> Result<Template, Problem>) -> Result<Typed, Problem> {
    let template = Prepared::new(&arguments, 0, parse)?;
    if let Prepared::Constant(template) = &template {
        template.check_count(arguments.len() - 1)?;
    }
    apply_strictly(arguments, Type::String, move |a| template.get(a)?.write(&a.0[1..]))
}

#[derive(Clone, Default)]
struct Template {
    holes: Vec<Hole>,
    /// The text after the last hole.
    end: String,
    /// How many values it needs.
    count: usize,
    /// Whether the holes say which value they take. Either all do, or none.
    is_numbered: bool,
}

#[derive(Clone)]
struct Hole {
    before: String,
    index: usize,
    spec: Spec,
}

/// Reads what follows the opening mark: the index of a value, if one is given, and how to write it.
type ReadHole = fn(&mut &str) -> Option<(Option<usize>, Spec)>;

impl Template {
    fn with_braces(text: &str) -> Result<Self, Problem> {
        let template = Self::parse(text, &['{', '}'], |rest| {
            let index = number(rest);
            let spec = if eat(rest, ":").is_some() { Spec::in_braces(rest)? } else { Spec::default() };
            eat(rest, "}").map(|_| (index, spec))
        });
        template.ok_or_else(|| invalid(text, "write `{}`, `{0}` or such as `{:>8.2f}`, and `{{` for a brace"))
    }

    fn with_percents(text: &str) -> Result<Self, Problem> {
        let template = Self::parse(text, &['%'], |rest| {
            let mut ahead = *rest;
            let position = number(&mut ahead).filter(|_| eat(&mut ahead, "$").is_some());
            let index = position.and_then(|position| position.checked_sub(1)).inspect(|_| *rest = ahead);
            Some((index, Spec::after_percent(rest)?))
        });
        template.ok_or_else(|| invalid(text, "write such as `%s`, `%d` or `%8.2f`, and `%%` for the sign"))
    }

    /// The first of the `marks` opens a hole. Doubled, each stands for itself.
    fn parse(mut rest: &str, marks: &[char], read_hole: ReadHole) -> Option<Self> {
        let mut template = Self::default();
        while let Some(at) = rest.find(marks) {
            let mark = &rest[at..=at];
            template.end += &rest[..at];
            rest = &rest[at + 1..];
            if eat(&mut rest, mark).is_some() {
                template.end += mark;
                continue;
            }
            let (index, spec) = read_hole(&mut rest).filter(|_| mark.starts_with(marks[0]))?;
            if !template.holes.is_empty() && template.is_numbered != index.is_some() {
                return None;
            }
            template.is_numbered = index.is_some();
            let index = index.unwrap_or(template.holes.len());
            template.count = template.count.max(index + 1);
            template.holes.push(Hole { before: std::mem::take(&mut template.end), index, spec });
        }
        template.end += rest;
        Some(template)
    }

    fn check_count(&self, given: usize) -> Result<(), Fault> {
        match self.count {
            count if count <= given => Ok(()),
            1 => Err("the format needs a value after it".into()),
            count => Err(format!("the format needs {count} values, not {given}")),
        }
    }

    fn write(&self, values: &[&Value]) -> Result<Value, Fault> {
        self.check_count(values.len())?;
        let (mut text, mut cut) = (String::new(), 0);
        for Hole { before, index, spec } in &self.holes {
            text += before;
            // What a precision cuts off adds nothing, and takes time all the same.
            cut += spec.write(values[*index], &mut text)?;
            check_size(text.len() + cut)?;
        }
        bounded_text(text + &self.end)
    }
}

fn invalid(text: &str, help: &str) -> Problem {
    Problem::new(format!("{} is not a valid format", excerpt(text))).help(help)
}
