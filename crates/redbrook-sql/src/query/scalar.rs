//! Expressions whose names are resolved. Each is the parser's tree, with a placeholder for each column.

use std::convert::Infallible;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, InTarget, Subscript, Value, ValueWithSpan, WindowType,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Tokenizer};

use super::columns::{ColumnSet, Columns};
use super::mistake::Mistake;
use crate::expr::Sql;
use crate::problem::Problem;

/// The functions that give the clock's time, and the others whose results a record does not decide.
pub(super) const NOW: [&str; 2] = ["now", "current_timestamp"];
pub(super) const TODAY: [&str; 2] = ["current_date", "today"];
pub(super) const RANDOM: [&str; 3] = ["random", "uuid", "gen_random_uuid"];

/// Stands for one column, wherever in the query it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Column(pub usize);

impl Column {
    /// The column that a tree is, if it is no more.
    pub(super) fn of(tree: &Expr) -> Option<Self> {
        match bare(tree) {
            Expr::Value(ValueWithSpan { value: Value::Placeholder(number), .. }) => {
                number.parse().ok().map(Self)
            }
            _ => None,
        }
    }

    /// A mention of it at this place.
    pub(super) fn at(self, place: Location) -> Expr {
        Expr::Value(Value::Placeholder(self.0.to_string()).with_span(Span::new(place, place)))
    }
}

#[derive(Clone)]
pub(super) struct Scalar {
    tree: Box<Expr>,
    columns: ColumnSet,
    functions: Vec<String>,
    /// Where it starts in the query.
    pub place: Location,
}

impl Scalar {
    /// `near` is its place, unless a part of it has one.
    pub(super) fn new(mut tree: Expr, near: Location) -> Self {
        while let Expr::Nested(inner) = tree {
            tree = *inner;
        }
        let (mut columns, mut functions, mut place) = (ColumnSet::new(), Vec::new(), None::<Location>);
        visit(&mut tree, &mut |part| {
            columns.extend(Column::of(part));
            functions.extend(as_call(part).map(|(name, _)| name.to_owned()));
            place = place.into_iter().chain(own_place(part)).min();
        });
        Self { tree: tree.into(), columns, functions, place: place.unwrap_or(near) }
    }

    pub(super) fn of(column: Column, place: Location) -> Self {
        Self::new(column.at(place), place)
    }

    /// An expression of our own, in which the names `a`, `b` and so on stand for `parts`.
    pub(super) fn made(template: &str, parts: &[&Self], near: Location) -> Self {
        // With no places of its own, it is found at those of its parts.
        let tokens = Tokenizer::new(&Sql, template).tokenize().expect("a template is valid");
        let mut tree = Parser::new(&Sql).with_tokens(tokens).parse_expr().expect("a template is valid");
        replace(&mut tree, &mut |part| {
            let Expr::Identifier(name) = part else { return None };
            Some(parts[usize::from(name.value.as_bytes()[0] - b'a')].operand())
        });
        Self::new(tree, near)
    }

    pub(super) fn tree(&self) -> &Expr {
        &self.tree
    }

    /// Its tree, to be put inside another.
    pub(super) fn operand(&self) -> Expr {
        match self.tree().clone() {
            atom @ (Expr::Value(_) | Expr::Function(_)) => atom,
            other => Expr::Nested(other.into()),
        }
    }

    /// A part of its tree.
    pub(super) fn part(&self, tree: &Expr) -> Self {
        Self::new(tree.clone(), self.place)
    }

    pub(super) fn columns(&self) -> &ColumnSet {
        &self.columns
    }

    pub(super) fn as_column(&self) -> Option<Column> {
        Column::of(&self.tree)
    }

    /// The first of its calls that is to one of these functions.
    pub(super) fn call_among(&self, names: &[&str]) -> Option<&str> {
        self.functions.iter().map(String::as_str).find(|name| names.contains(name))
    }

    pub(super) fn reads_clock(&self) -> bool {
        self.call_among(&[NOW, TODAY].concat()).is_some()
    }

    /// An object without the field of this name.
    pub(super) fn without(&self, name: &str) -> Self {
        let name = Self::new(Expr::value(Value::SingleQuotedString(name.into())), self.place);
        Self::made("omit_fields(a, b)", &[self, &name], self.place)
    }

    /// The two sides of an equality.
    pub(super) fn as_equality(&self) -> Option<[Self; 2]> {
        let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = self.tree() else { return None };
        Some([self.part(left), self.part(right)])
    }

    /// The same, in this order, if one side reads only `left` and the other only `right`.
    pub(super) fn as_key(&self, left: &ColumnSet, right: &ColumnSet) -> Option<[Self; 2]> {
        let is_of = |side: &Self, columns| !side.columns.is_empty() && side.columns.is_subset(columns);
        match self.as_equality()? {
            [first, second] if is_of(&first, left) && is_of(&second, right) => Some([first, second]),
            [first, second] if is_of(&first, right) && is_of(&second, left) => Some([second, first]),
            _ => None,
        }
    }

    /// Replaces each largest part for which `f` gives something.
    pub(super) fn try_replace<E>(
        &self,
        f: &mut dyn FnMut(&mut Expr) -> Result<Option<Expr>, E>,
    ) -> Result<Self, E> {
        let mut tree = self.tree().clone();
        try_replace(&mut tree, f).map(|()| Self::new(tree, self.place))
    }

    /// The tree for the compiler. A column with no name stays a placeholder.
    pub(super) fn with_names<N: AsRef<str>>(&self, name_of: impl Fn(Column) -> Option<N>) -> Expr {
        let mut tree = self.tree().clone();
        replace(&mut tree, &mut |part| {
            Some(Expr::Identifier(Ident::new(name_of(Column::of(part)?)?.as_ref())))
        });
        tree
    }

    /// As users are shown it.
    pub(super) fn text(&self, columns: &Columns) -> String {
        self.with_names(|column| Some(columns.label(column))).to_string()
    }

    pub(super) fn blame(&self, problem: Problem) -> Mistake {
        problem.near(self.place)
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.tree == other.tree
    }
}

/// Without the brackets around it.
pub(super) fn bare(mut tree: &Expr) -> &Expr {
    while let Expr::Nested(inner) = tree {
        tree = inner;
    }
    tree
}

/// A call and its function's name, which the binder has put in lower case.
pub(super) fn as_call(tree: &Expr) -> Option<(&str, &Function)> {
    let Expr::Function(call) = tree else { return None };
    Some((&call.name.0.last()?.as_ident()?.value, call))
}

pub(super) fn plain_arguments(arguments: &[FunctionArg]) -> Option<Vec<&Expr>> {
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref tree)) = argument { Some(tree) } else { None }
    };
    arguments.iter().map(plain).collect()
}

pub(super) fn arguments_of(call: &Function) -> Option<Vec<&Expr>> {
    if let FunctionArguments::List(list) = &call.args { plain_arguments(&list.args) } else { None }
}

/// The place of a tree's own first word, where the parser keeps that.
pub(super) fn own_place(tree: &Expr) -> Option<Location> {
    let span = match tree {
        Expr::Identifier(name) => name.span,
        Expr::CompoundIdentifier(path) => path.first()?.span,
        Expr::Value(value) => value.span,
        Expr::Function(call) => call.name.0.first()?.as_ident()?.span,
        Expr::Case { case_token, .. } => case_token.0.span,
        _ => return None,
    };
    (span.start.line > 0).then_some(span.start)
}

pub(super) fn visit(tree: &mut Expr, f: &mut dyn FnMut(&mut Expr)) {
    f(tree);
    children(tree).into_iter().flatten().for_each(|child| visit(child, f));
}

fn replace(tree: &mut Expr, f: &mut dyn FnMut(&mut Expr) -> Option<Expr>) {
    let Ok(()) = try_replace::<Infallible>(tree, &mut |part| Ok(f(part)));
}

fn try_replace<E>(tree: &mut Expr, f: &mut dyn FnMut(&mut Expr) -> Result<Option<Expr>, E>) -> Result<(), E> {
    match f(tree)? {
        Some(new) => *tree = new,
        None => children(tree).into_iter().flatten().try_for_each(|child| try_replace(child, f))?,
    }
    Ok(())
}

/// The expressions that a tree is made of, but for subqueries. It is `None` for a construct that no expression may have.
pub(super) fn children(tree: &mut Expr) -> Option<Vec<&mut Expr>> {
    fn boxed<'a>(trees: impl IntoIterator<Item = &'a mut Box<Expr>>) -> Vec<&'a mut Expr> {
        trees.into_iter().map(|tree| &mut **tree).collect()
    }

    Some(match tree {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_) | Expr::TypedString(_) => {
            Vec::new()
        }
        Expr::Subquery(_) | Expr::Exists { .. } => Vec::new(),
        Expr::Nested(expr)
        | Expr::UnaryOp { expr, .. }
        | Expr::Cast { expr, .. }
        | Expr::Extract { expr, .. }
        | Expr::Ceil { expr, .. }
        | Expr::Floor { expr, .. }
        | Expr::IsNull(expr)
        | Expr::IsNotNull(expr)
        | Expr::IsTrue(expr)
        | Expr::IsNotTrue(expr)
        | Expr::IsFalse(expr)
        | Expr::IsNotFalse(expr)
        | Expr::IsUnknown(expr)
        | Expr::IsNotUnknown(expr)
        | Expr::In { expr, target: InTarget::Subquery(_), .. } => boxed([expr]),
        Expr::BinaryOp { left, right, .. }
        | Expr::IsDistinctFrom(left, right)
        | Expr::IsNotDistinctFrom(left, right)
        | Expr::AtTimeZone { timestamp: left, time_zone: right }
        | Expr::Position { expr: left, r#in: right } => boxed([left, right]),
        Expr::In { expr, target: InTarget::List(list), .. } => {
            [&mut **expr].into_iter().chain(list).collect()
        }
        Expr::Between { expr, low, high, .. } => boxed([expr, low, high]),
        Expr::Like { expr, pattern, escape_char, .. }
        | Expr::ILike { expr, pattern, escape_char, .. }
        | Expr::SimilarTo { expr, pattern, escape_char, .. } => {
            boxed([expr, pattern].into_iter().chain(escape_char))
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            boxed([expr].into_iter().chain(substring_from).chain(substring_for))
        }
        Expr::Trim { expr, trim_what, trim_characters, .. } => boxed([expr].into_iter().chain(trim_what))
            .into_iter()
            .chain(trim_characters.iter_mut().flatten())
            .collect(),
        Expr::Interval(interval) => boxed([&mut interval.value]),
        Expr::Array(list) => list.elem.iter_mut().collect(),
        Expr::Dictionary(fields) => boxed(fields.iter_mut().map(|field| &mut field.value)),
        Expr::Lambda(lambda) => boxed([&mut lambda.body]),
        Expr::Case { operand, conditions, else_result, .. } => {
            let branches = conditions.iter_mut().flat_map(|when| [&mut when.condition, &mut when.result]);
            boxed(operand).into_iter().chain(branches).chain(boxed(else_result)).collect()
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            let indexes = access_chain.iter_mut().flat_map(|link| match link {
                AccessExpr::Dot(_) => Vec::new(),
                AccessExpr::Subscript(Subscript::Index { index }) => vec![index],
                AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride }) => {
                    [lower_bound, upper_bound, stride].into_iter().flatten().collect()
                }
            });
            [&mut **root].into_iter().chain(indexes).collect()
        }
        Expr::Function(call) => children_of_call(call)?,
        _ => return None,
    })
}

fn children_of_call(
    Function { args, filter, within_group, over, .. }: &mut Function,
) -> Option<Vec<&mut Expr>> {
    let mut children = Vec::new();
    match args {
        FunctionArguments::None => {}
        FunctionArguments::Subquery(_) => return None,
        FunctionArguments::List(list) => {
            for argument in &mut list.args {
                match argument {
                    FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => children.push(tree),
                    FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {}
                    _ => return None,
                }
            }
            for clause in &mut list.clauses {
                if let FunctionArgumentClause::OrderBy(items) = clause {
                    children.extend(items.iter_mut().map(|item| &mut item.expr));
                }
            }
        }
    }
    children.extend(filter.as_deref_mut());
    children.extend(within_group.iter_mut().map(|item| &mut item.expr));
    if let Some(WindowType::WindowSpec(window)) = over {
        children.extend(
            window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|item| &mut item.expr)),
        );
    }
    Some(children)
}
