//! Functions that apply a lambda to the items of a list.

use smol_str::SmolStr;
use sqlparser::ast::Expr;

use super::Expression;
use super::code::Code;
use super::compile::Compiler;
use super::size::{Work, try_bounded_list};
use super::typed::{Typed, Want};
use crate::problem::Problem;
use crate::schema::Type;
use crate::value::{Fault, Field, Names, Record, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Traversal {
    Transform,
    Filter,
    Reduce,
}

/// A lambda whose body is being compiled.
pub(super) struct Scope {
    parameters: Vec<(SmolStr, Type)>,
    /// What else the body reads: fields, results of aggregates, and the parameters of lambdas around it.
    captured: Vec<SmolStr>,
}

/// Its body reads a small record of its own, the frame: the parameters, and then what it captures.
struct Lambda {
    names: Names,
    parameters: usize,
    captured: Vec<Field>,
    body: Typed,
}

impl Compiler<'_> {
    /// The number of `arguments` has been checked.
    pub(super) fn traverse(&mut self, traversal: Traversal, arguments: &[&Expr]) -> Result<Typed, Problem> {
        let list = self.compile(arguments[0])?.expect(Want::List)?;
        let initial = arguments.get(2).map(|initial| self.compile(initial)).transpose()?;
        let mut offered = vec![list.ty.item(), Type::Int];
        if traversal == Traversal::Reduce {
            offered.insert(0, Type::Any);
        }
        let wanted = if traversal == Traversal::Filter { Want::Bool } else { Want::Any };
        let lambda = self.lambda(arguments[1], offered, wanted)?;
        let ty = match traversal {
            Traversal::Transform => Type::list(lambda.body.ty.clone()),
            Traversal::Filter => Type::list(list.ty.item()),
            Traversal::Reduce => Type::Any,
        };
        let is_outermost = self.scopes.is_empty();
        let code = Code::value(move |record| {
            let list = list.code.eval(record)?;
            let items = match &*list {
                Value::List(items) => items,
                Value::Null => return Ok(Value::Null),
                other => return Err(other.is_not("a list")),
            };
            let initial = initial.as_ref().map(|initial| initial.code.eval(record)).transpose()?;
            if is_outermost {
                Work::start();
            }
            let frame = lambda.frame(record);
            match traversal {
                Traversal::Transform => lambda.transform(frame, items),
                Traversal::Filter => lambda.filter(frame, items),
                Traversal::Reduce => lambda.reduce(frame, items, initial.map(|initial| initial.into_owned())),
            }
        });
        Ok(Typed::new(code, ty))
    }

    /// The last of the `offered` parameters is the item's position, which may be left out.
    fn lambda(&mut self, tree: &Expr, offered: Vec<Type>, wanted: Want) -> Result<Lambda, Problem> {
        let Expr::Lambda(lambda) = tree else {
            return Err(
                Problem::new("the second argument must be a lambda").help("write it as in `lambda x: x > 0`")
            );
        };
        let (given, most) = (lambda.params.len(), offered.len());
        if !(most - 1..=most).contains(&given) {
            return Err(Problem::new(format!(
                "this lambda takes {} or {most} parameters, not {given}",
                most - 1
            )));
        }
        let mut scope = Scope { parameters: Vec::new(), captured: Vec::new() };
        for (parameter, ty) in lambda.params.iter().zip(offered) {
            let name = parameter.name.value.as_str();
            if scope.parameter(name).is_some() {
                return Err(Problem::new(format!("the lambda has two parameters named `{name}`")).about(name));
            }
            scope.parameters.push((name.into(), ty));
        }
        self.scopes.push(scope);
        let body = self.compile(&lambda.body);
        let Scope { parameters, captured } = self.scopes.pop().expect("it was pushed above");
        captured.iter().for_each(|name| self.capture(name));
        Ok(Lambda {
            names: Names::new(parameters.into_iter().map(|(name, _)| name).chain(captured.iter().cloned())),
            parameters: given,
            captured: captured.into_iter().map(Field::new).collect(),
            body: body?.expect(wanted)?,
        })
    }

    /// The innermost parameter of that name.
    pub(super) fn parameter(&self, name: &str) -> Option<(SmolStr, Type)> {
        self.scopes.iter().rev().find_map(|scope| scope.parameter(name)).cloned()
    }

    /// Notes that the lambda at hand, if any, needs this field in its frame.
    pub(super) fn capture(&mut self, name: &SmolStr) {
        if let Some(scope) = self.scopes.last_mut()
            && scope.parameter(name).is_none()
            && !scope.captured.contains(name)
        {
            scope.captured.push(name.clone());
        }
    }

    /// Makes a part of a lambda's body count what it gives as [`Work`], since the part around it may scan all of that.
    pub(super) fn within_lambda(&mut self, part: Typed) -> Typed {
        if let Code::Field(field) = &part.code {
            self.capture(field.name());
        }
        let is_small =
            part.ty.is_number() || matches!(part.ty, Type::Bool | Type::Timestamp | Type::Interval);
        if is_small || part.code.constant().is_some() {
            return part;
        }
        let Typed { code, ty } = part;
        let counted = move |record: &Record| {
            let value = code.eval(record)?;
            Work::add(&value).map(|()| value.into_owned())
        };
        Typed::new(Code::value(counted), ty)
    }
}

/// The parts of an aggregate are computed from its input, where no lambda is at work.
pub(super) fn check_reads_no_parameter<'a>(
    scopes: &[Scope],
    parts: impl Iterator<Item = &'a Expression>,
) -> Result<(), Problem> {
    let mut names = parts.flat_map(|part| &part.reads().names);
    match names.find(|name| scopes.iter().any(|scope| scope.parameter(name).is_some())) {
        Some(name) => Err(Problem::new(format!("an aggregate cannot read the lambda's parameter `{name}`"))
            .help("aggregate a list's items with such as `list_sum`")
            .about(name)),
        None => Ok(()),
    }
}

impl Scope {
    fn parameter(&self, name: &str) -> Option<&(SmolStr, Type)> {
        self.parameters.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))
    }
}

impl Lambda {
    fn frame(&self, record: &Record) -> Record {
        let captured = self.captured.iter().map(|field| field.get(record).clone());
        Record::of(&self.names, std::iter::repeat_n(Value::Null, self.parameters).chain(captured))
    }

    fn bind<const N: usize>(&self, frame: &mut Record, values: [Value; N]) -> Result<&Code, Fault> {
        (0..self.parameters).zip(values).for_each(|(slot, value)| *frame.slot_mut(slot) = value);
        Work::add_call().map(|()| &self.body.code)
    }

    fn transform(&self, mut frame: Record, items: &[Value]) -> Result<Value, Fault> {
        try_bounded_list(items.iter().zip(1..).map(|(item, position)| {
            let body = self.bind(&mut frame, [item.clone(), Value::Int(position)])?;
            Ok(body.eval(&frame)?.into_owned())
        }))
    }

    fn filter(&self, mut frame: Record, items: &[Value]) -> Result<Value, Fault> {
        let mut kept = Vec::new();
        for (item, position) in items.iter().zip(1..) {
            if self.bind(&mut frame, [item.clone(), Value::Int(position)])?.test(&frame)? == Some(true) {
                kept.push(item.clone());
            }
        }
        Ok(Value::List(kept.into()))
    }

    fn reduce(&self, mut frame: Record, items: &[Value], initial: Option<Value>) -> Result<Value, Fault> {
        let mut items = items.iter().cloned().zip(1..);
        let first = initial.or_else(|| items.next().map(|(item, _)| item));
        let first = first.ok_or("an empty list cannot be reduced; give an initial value after the lambda")?;
        items.try_fold(first, |result, (item, position)| {
            let body = self.bind(&mut frame, [result, item, Value::Int(position)])?;
            Ok(body.eval(&frame)?.into_owned())
        })
    }
}
