//! Resolves the names in an expression.

use smol_str::SmolStr;
use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, Ident, InTarget, NamedWindowDefinition, OneOrManyWithParens,
    UnaryOperator, Value, ValueWithSpan,
};
use sqlparser::tokenizer::Location;

use super::scope::{self, Found, Scope, is_named};
use super::subquery::Use;
use super::{Binder, over};
use crate::problem::Problem;
use crate::query::mistake::Result;
use crate::query::scalar::{Scalar, as_call, children, own_place, visit};
use crate::{aggregate, expr};

/// Keeps the parameter of a lambda apart from a field of the same name.
const PRIME: char = '′';

/// An output, by the name that `as` gives it.
pub(super) type Alias = (SmolStr, Scalar);

/// Where an expression stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clause {
    /// One that is about a single row, by its keyword.
    Plain(&'static str),
    GroupBy,
    Select,
    Having,
    /// `qualify`, `order by` and `distinct on`.
    Last,
}

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub scope: &'a Scope<'a>,
    pub clause: Clause,
    pub aliases: &'a [Alias],
    pub windows: &'a [NamedWindowDefinition],
    /// Those of `group by`, as they are written.
    pub keys: &'a [Expr],
    /// Of the last thing before it that has a place.
    pub place: Location,
    parameters: &'a [String],
    is_in_aggregate: bool,
    is_in_window: bool,
}

impl<'a> Context<'a> {
    pub(super) fn new(scope: &'a Scope<'a>, clause: Clause, place: Location) -> Self {
        Self {
            scope,
            clause,
            aliases: &[],
            windows: &[],
            keys: &[],
            place,
            parameters: &[],
            is_in_aggregate: false,
            is_in_window: false,
        }
    }

    pub(super) fn within(self, clause: Clause) -> Self {
        Self { clause, ..self }
    }

    fn takes_aggregates(&self) -> bool {
        matches!(self.clause, Clause::Select | Clause::Having | Clause::Last) && !self.is_in_aggregate
    }

    fn takes_windows(&self) -> bool {
        matches!(self.clause, Clause::Select | Clause::Last) && !self.is_in_aggregate && !self.is_in_window
    }

    /// Whether it could hold this value, which was bound elsewhere.
    pub(super) fn takes(&self, value: &Scalar) -> bool {
        (self.takes_aggregates() || !has(value, is_aggregate))
            && (self.takes_windows() || !has(value, is_window))
    }
}

pub(super) fn is_aggregate(tree: &Expr) -> bool {
    as_call(tree).is_some_and(|(name, call)| call.over.is_none() && aggregate::NAMES.contains(&name))
}

pub(super) fn is_window(tree: &Expr) -> bool {
    as_call(tree).is_some_and(|(_, call)| call.over.is_some())
}

pub(super) fn has(value: &Scalar, is_it: fn(&Expr) -> bool) -> bool {
    let mut has = false;
    visit(&mut value.tree().clone(), &mut |part| has |= is_it(part));
    has
}

impl Binder<'_> {
    pub(super) fn scalar(&mut self, tree: &Expr, context: Context) -> Result<Scalar> {
        let mut tree = tree.clone();
        self.resolve(&mut tree, context).map(|()| Scalar::new(tree, context.place))
    }

    /// The name of an output that is just a column, as its table spells it.
    pub(super) fn name_of(&self, tree: &Expr, scope: &Scope) -> Option<SmolStr> {
        let path = match tree {
            Expr::Identifier(name) => std::slice::from_ref(name),
            Expr::CompoundIdentifier(path) => path,
            _ => return None,
        };
        match self.find(path, scope) {
            Ok((found, [])) => Some(found.name),
            _ => path.last().map(|last| last.value.as_str().into()),
        }
    }

    fn resolve(&mut self, tree: &mut Expr, context: Context) -> Result<()> {
        let parameters: Vec<_>;
        let place = own_place(tree).unwrap_or(context.place);
        let mut context = Context { place, ..context };
        // A key that is written again is that key, even if it reads a field with an alias's name.
        if matches!(context.clause, Clause::Having | Clause::Last)
            && !matches!(tree, Expr::Identifier(_))
            && context.keys.contains(tree)
        {
            context.clause = Clause::GroupBy;
        }
        if let Some(membership) = as_membership(tree) {
            *tree = membership;
        }
        match tree {
            Expr::Identifier(name) => {
                return self.path(std::slice::from_ref(name), Vec::new(), context).map(|new| *tree = new);
            }
            Expr::CompoundIdentifier(path) => {
                return self.path(path, Vec::new(), context).map(|new| *tree = new);
            }
            Expr::CompoundFieldAccess { root, .. }
                if matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) =>
            {
                return self.access(tree, context);
            }
            Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) => {
                let problem = Problem::new(format!("a query takes no parameters such as `{name}`"));
                return Err(problem.help("in a job file, use a variable: `${NAME}`").near(place));
            }
            Expr::Subquery(query) => return self.subquery(query, Use::Value, context).map(|new| *tree = new),
            Expr::Exists { subquery, negated } => {
                let exists = self.subquery(subquery, Use::Exists, context)?;
                *tree = if *negated {
                    Expr::UnaryOp { op: UnaryOperator::Not, expr: exists.into() }
                } else {
                    exists
                };
                return Ok(());
            }
            Expr::In { expr, target: InTarget::Subquery(query), negated, .. }
                if matches!(**expr, Expr::Tuple(_)) =>
            {
                return self.row_in(expr, query, *negated, context).map(|new| *tree = new);
            }
            Expr::In { expr, target: target @ InTarget::Subquery(_), .. } => {
                self.resolve(expr, context)?;
                if let InTarget::Subquery(query) = target {
                    *target = InTarget::List(vec![self.subquery(query, Use::In, context)?]);
                }
                return Ok(());
            }
            Expr::Lambda(lambda) => {
                let own = lambda.params.iter().map(|parameter| parameter.name.value.clone());
                parameters = Vec::from_iter(context.parameters.iter().cloned().chain(own));
                context.parameters = &parameters;
                let own = match &mut lambda.params {
                    OneOrManyWithParens::One(only) => std::slice::from_mut(only),
                    OneOrManyWithParens::Many(all) => all,
                };
                own.iter_mut().for_each(|parameter| parameter.name.value.push(PRIME));
            }
            Expr::Function(call) => enter_call(call, &mut context)?,
            _ => {}
        }
        let Some(children) = children(tree) else {
            let place = sqlparser::ast::Spanned::span(tree).start.max(place);
            let text = crate::value::excerpt(&tree.to_string());
            return Err(Problem::new(format!("this kind of expression is not supported: {text}")).near(place));
        };
        children.into_iter().try_for_each(|child| self.resolve(child, context))
    }

    /// In `o.items[1]`, the parser does not know that the names before the bracket belong together.
    fn access(&mut self, tree: &mut Expr, context: Context) -> Result<()> {
        children(tree).into_iter().flatten().skip(1).try_for_each(|index| self.resolve(index, context))?;
        let Expr::CompoundFieldAccess { root, access_chain } = tree else { return Ok(()) };
        let mut path = match &**root {
            Expr::Identifier(name) => vec![name.clone()],
            Expr::CompoundIdentifier(path) => path.clone(),
            _ => return Ok(()),
        };
        while let Some(AccessExpr::Dot(Expr::Identifier(name))) = access_chain.first() {
            path.push(name.clone());
            access_chain.remove(0);
        }
        self.path(&path, std::mem::take(access_chain), context).map(|new| *tree = new)
    }

    /// A column, and then what reaches into it.
    fn path(&mut self, path: &[Ident], links: Vec<AccessExpr>, context: Context) -> Result<Expr> {
        let [first, others @ ..] = path else {
            return Err(Problem::new("a name is missing").near(context.place));
        };
        let is_qualified =
            !others.is_empty() && context.scope.outwards().any(|it| it.table(&first.value).is_some());
        let (root, members) =
            if let Some(own) = context.parameters.iter().rfind(|it| is_named(it, &first.value)) {
                (Expr::Identifier(Ident { value: format!("{own}{PRIME}"), ..first.clone() }), others)
            } else if let Some(value) = self.alias(first, context).filter(|_| !is_qualified) {
                let mut copy = value.operand();
                let mut size = 0;
                visit(&mut copy, &mut |_| size += 1);
                self.count_copy(size).map(|()| (copy, others))?
            } else {
                let (found, members) = self.find(path, context.scope)?;
                let name = Ident { span: first.span, ..path[path.len() - members.len() - 1].clone() };
                (found.tree(&name, &mut self.columns), members)
            };
        let members = members.iter().map(|name| AccessExpr::Dot(Expr::Identifier(name.clone())));
        let access_chain = Vec::from_iter(members.chain(links));
        Ok(if access_chain.is_empty() {
            root
        } else {
            Expr::CompoundFieldAccess { root: root.into(), access_chain }
        })
    }

    /// The column that a path starts with, and the rest of the path.
    fn find<'p>(&self, path: &'p [Ident], scope: &Scope) -> Result<(Found, &'p [Ident])> {
        if let [alias, name, members @ ..] = path
            && let Some(items) = scope.outwards().find_map(|scope| scope.table(&alias.value))
        {
            let found = scope::find_in(items, name, &self.columns)?;
            return found
                .map(|found| (found, members))
                .ok_or_else(|| scope::unknown_in(items, name).on(name));
        }
        let found = scope.outwards().find_map(|scope| scope.find(&path[0], &self.columns).transpose());
        match found {
            Some(Ok(found)) => Ok((found, &path[1..])),
            _ if path.len() > 1 => {
                Err(Problem::unknown("table", &path[0].value, scope.outwards().flat_map(Scope::aliases))
                    .on(&path[0]))
            }
            Some(Err(ambiguous)) => Err(ambiguous),
            None => Err(scope.unknown(&path[0]).on(&path[0])),
        }
    }

    /// The output that a bare name means, if it means one rather than a column.
    fn alias<'c>(&self, name: &Ident, context: Context<'c>) -> Option<&'c Scalar> {
        let (_, value) = context.aliases.iter().rfind(|(alias, _)| is_named(alias, &name.value))?;
        let is_known = match context.scope.find(name, &self.columns) {
            Ok(None) => return context.takes(value).then_some(value),
            Ok(Some(found)) => found.is_known,
            Err(_) => false,
        };
        // In `upper(name) as name … group by upper(name)`, the table plainly has such a field.
        let is_field = value.columns().iter().any(|&column| is_named(self.columns.name(column), &name.value));
        let goes_first = match context.clause {
            Clause::Plain(_) | Clause::Select => false,
            _ if context.is_in_aggregate || context.is_in_window || context.clause == Clause::GroupBy => {
                !is_known && !is_field
            }
            _ => !is_known || has(value, is_aggregate),
        };
        (goes_first && context.takes(value)).then_some(value)
    }
}

/// `= any (select …)` is `in`, and `<> all (select …)` is `not in`.
fn as_membership(tree: &Expr) -> Option<Expr> {
    let (left, right, negated) = match tree {
        Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => (left, right, false),
        Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => (left, right, true),
        _ => return None,
    };
    let Expr::Subquery(query) = &**right else { return None };
    Some(Expr::In { expr: left.clone(), target: InTarget::Subquery(query.clone()), negated, global: false })
}

/// Checks that a call may stand here, and spells it in one way.
fn enter_call(call: &mut Function, context: &mut Context) -> Result<()> {
    let written = Ident {
        span: sqlparser::tokenizer::Span::new(context.place, context.place),
        ..Ident::new(call.name.to_string())
    };
    let name = written.value.to_lowercase();
    call.name = Ident { value: name.clone(), ..written.clone() }.into();
    let clause = match context.clause {
        _ if context.is_in_aggregate => "an aggregate".into(),
        _ if context.is_in_window && call.over.is_some() => "a window function".into(),
        Clause::Plain(clause) => format!("`{clause}`"),
        Clause::GroupBy => "`group by`".into(),
        _ => "`having`".into(),
    };
    let problem = if let Some(window) = &mut call.over {
        over::spell_out(window, context.windows)?;
        let is_allowed = context.takes_windows();
        context.is_in_window = true;
        let problem = Problem::new(format!("the window function `{name}` cannot be used in {clause}"));
        (!is_allowed).then(|| problem.help("filter by it with `qualify`, or compute it in a subquery"))
    } else if aggregate::NAMES.contains(&name.as_str()) {
        let is_allowed = context.takes_aggregates();
        context.is_in_aggregate = true;
        let problem = Problem::new(format!("the aggregate `{name}` cannot be used in {clause}"));
        (!is_allowed).then(|| problem.help("filter by it with `having`, or compute it in a subquery"))
    } else if over::NAMES.contains(&name.as_str()) {
        Some(
            Problem::new(format!("`{name}` needs an `over`"))
                .help(format!("write `{name}(…) over (order by …)`")),
        )
    } else if name == "unnest" {
        let is_allowed = context.clause == Clause::Select && context.takes_windows();
        let problem = Problem::new("`unnest` cannot be used here");
        (!is_allowed).then(|| problem.help("put it in `from`, as in `from orders, unnest(tags) as t(tag)`"))
    } else {
        let names = || expr::function_names().chain(aggregate::NAMES.iter().copied());
        names().all(|known| known != name).then(|| Problem::unknown("function", &written.value, names()))
    };
    problem.map_or(Ok(()), |problem| Err(problem.on(&written)))
}
