//! List functions. Positions count from 1.

use std::cmp::{Ordering, Reverse};

use super::{
    ANY, Arguments, BOOL, Body, FLOAT, Function, Gives, INT, SAME, TEXT, compiled, count, function, lenient,
    strict, text,
};
use crate::aggregate::Sum;
use crate::expr::Want::{Any, List, Number, Text, TextOrList};
use crate::expr::lambda::Traversal;
use crate::expr::size::{bounded_list, check_length};
use crate::expr::{access, literal, logic};
use crate::schema::Type;
use crate::value::{Fault, Key, Value};

const INTS: Gives = |_| Type::list(Type::Int);
const LIST: Gives = |_| Type::list(Type::Any);

pub(super) const FUNCTIONS: &[Function] = &[
    compiled("list_value json_array", &[Any], literal::list).optional(1).variadic(),
    strict("array_length cardinality", &[List], INT, |a| Ok(count(a.list(0)?.len()))),
    lenient("list_contains array_contains list_has array_has", &[List, Any], BOOL, contains),
    lenient("list_position array_position", &[List, Any], INT, |a| {
        if a.value(0).is_null() {
            return Ok(Value::Null);
        }
        Ok(position(a.list(0)?, a.value(1)).map_or(Value::Null, |index| count(index + 1)))
    }),
    strict("list_has_any", &[List, List], BOOL, |a| Ok(Value::Bool(found(a)?.any(|found| found)))),
    strict("list_has_all", &[List, List], BOOL, |a| Ok(Value::Bool(found(a)?.all(|found| found)))),
    strict("list_slice array_slice", &[TextOrList, Number, Number], SAME, slice),
    lenient("list_append array_append", &[List, Any], LIST, |a| {
        concat([a.value(0), &Value::list([a.value(1).clone()])])
    }),
    lenient("list_prepend array_prepend", &[Any, List], LIST, |a| {
        concat([&Value::list([a.value(0).clone()]), a.value(1)])
    }),
    lenient("list_concat array_cat", &[List], LIST, |a| concat(a.0.iter().copied())).variadic(),
    strict("flatten", &[List], LIST, |a| concat(a.list(0)?)),
    strict("list_reverse", &[List], SAME, |a| Ok(Value::list(a.list(0)?.iter().rev().cloned()))),
    strict("list_sort", &[List], SAME, |a| {
        let mut items = a.list(0)?.to_vec();
        items.sort_by_cached_key(Key::of);
        Ok(Value::list(items))
    }),
    strict("list_reverse_sort", &[List], SAME, |a| {
        let mut items = a.list(0)?.to_vec();
        items.sort_by_cached_key(|item| (item.is_null(), Reverse(Key::of(item))));
        Ok(Value::list(items))
    }),
    lenient("list_intersect", &[List, List], SAME, |a| {
        let others = match a.0 {
            [Value::Null, _] => return Ok(Value::Null),
            [_, Value::Null] => &[],
            _ => a.list(1)?,
        };
        let mut wanted: foldhash::HashSet<_> = others.iter().map(Key::of).collect();
        let is_wanted = |item: &&Value| !item.is_null() && wanted.remove(&Key::of(item));
        Ok(Value::list(a.list(0)?.iter().filter(is_wanted).cloned()))
    }),
    strict("list_extract list_element", &[List, Number], Type::item, |a| {
        access::pick(a.value(0), a.value(1))
    }),
    strict("list_first", &[List], Type::item, |a| Ok(item_at(a.list(0)?, 0))),
    strict("list_last", &[List], Type::item, |a| Ok(item_at(a.list(0)?, -1))),
    strict("list_count", &[List], INT, |a| {
        Ok(count(a.list(0)?.iter().filter(|item| !item.is_null()).count()))
    }),
    strict("range", &[Number; 3], INTS, |a| series(a, false)).optional(2),
    strict("generate_series", &[Number; 3], INTS, |a| series(a, true)).optional(2),
    function(
        "list_transform array_transform list_apply",
        &[List, Any],
        Body::Traversal(Traversal::Transform),
    ),
    function("list_filter array_filter", &[List, Any], Body::Traversal(Traversal::Filter)),
    function("list_reduce array_reduce", &[List, Any, Any], Body::Traversal(Traversal::Reduce)).optional(1),
    strict("list_distinct", &[List], SAME, |a| {
        let mut seen = foldhash::HashSet::default();
        let is_new = |item: &&Value| !item.is_null() && seen.insert(Key::of(item));
        Ok(Value::list(a.list(0)?.iter().filter(is_new).cloned()))
    }),
    strict("list_min", &[List], Type::item, |a| extreme(a.list(0)?, Ordering::Less)),
    strict("list_max", &[List], Type::item, |a| extreme(a.list(0)?, Ordering::Greater)),
    strict("list_sum", &[List], ANY, |a| sum(a)?.total()),
    strict("list_avg", &[List], FLOAT, |a| sum(a)?.mean()),
    strict("array_to_string", &[List, Text], TEXT, |a| text::concat(a.list(0)?, a.text(1)?)),
];

pub(in crate::expr) fn item_at(items: &[Value], index: i64) -> Value {
    find_item(items, index).cloned().unwrap_or_default()
}

/// The item at `index`, counted from 0, or from the end when negative.
pub(super) fn find_item(items: &[Value], index: i64) -> Option<&Value> {
    let index = if index < 0 { items.len() as i64 + index } else { index };
    usize::try_from(index).ok().and_then(|index| items.get(index))
}

pub(super) fn contains(a: Arguments) -> Result<Value, Fault> {
    if a.value(0).is_null() || (a.value(1).is_null() && !a.list(0)?.is_empty()) {
        return Ok(Value::Null);
    }
    Ok(Value::Bool(position(a.list(0)?, a.value(1)).is_some()))
}

fn position(items: &[Value], wanted: &Value) -> Option<usize> {
    if let Value::List(_) | Value::Object(_) = wanted {
        // Each comparison of values would sort the fields of the wanted one again.
        let wanted = Key::of(wanted);
        return items.iter().position(|item| Key::of(item) == wanted);
    }
    items.iter().position(|item| item.is_same(wanted))
}

/// By halves, so that one large object is not compared with every other item.
fn extreme(items: &[Value], wins: Ordering) -> Result<Value, Fault> {
    if items.len() <= 16 {
        return logic::extreme_of(items, wins);
    }
    let (earlier, later) = items.split_at(items.len() / 2);
    logic::extreme_of(&[extreme(earlier, wins)?, extreme(later, wins)?], wins)
}

/// Joins the lists that are not null.
pub(super) fn concat<'a>(lists: impl IntoIterator<Item = &'a Value>) -> Result<Value, Fault> {
    let present: Vec<_> = lists.into_iter().filter(|list| !list.is_null()).collect();
    let lists: Vec<_> =
        (0..present.len()).map(|index| Arguments(&present).list(index)).collect::<Result<_, _>>()?;
    bounded_list(lists.into_iter().flatten().cloned())
}

/// For each item of the second list that is not null, whether the first holds it.
fn found(a: Arguments) -> Result<impl Iterator<Item = bool>, Fault> {
    let items: foldhash::HashSet<_> = a.list(0)?.iter().map(Key::of).collect();
    let wanted = a.list(1)?.iter().filter(|wanted| !wanted.is_null());
    Ok(wanted.map(move |wanted| items.contains(&Key::of(wanted))))
}

/// Both ends are included, and count from the end when negative.
fn slice(a: Arguments) -> Result<Value, Fault> {
    let (first, last) = (a.int(1)?, a.int(2)?);
    let bounds = |length: i64| {
        let position = |index: i64| if index < 0 { length + index + 1 } else { index };
        let start = position(first).clamp(1, length + 1) - 1;
        (start, position(last).clamp(start, length))
    };
    if let Value::String(whole) = a.value(0) {
        let (start, end) = bounds(text::length(whole));
        return Ok(text::slice(whole, start, end));
    }
    let items = a.list(0)?;
    let (start, end) = bounds(items.len() as i64);
    Ok(Value::list(items[start as usize..end as usize].iter().cloned()))
}

/// From 0 or the first argument, in steps of 1 or the third.
fn series(a: Arguments, includes_end: bool) -> Result<Value, Fault> {
    let (start, end) = if a.0.len() == 1 { (0, a.int(0)?) } else { (a.int(0)?, a.int(1)?) };
    let (start, step) = (i128::from(start), i128::from(a.or(2, Arguments::int, 1)?));
    let reach = (i128::from(end) - start) * step.signum() - i128::from(!includes_end);
    let length = if reach < 0 || step == 0 { 0 } else { reach / step.abs() + 1 };
    check_length(usize::try_from(length).unwrap_or(usize::MAX))?;
    Ok(Value::list((0..length).map(|index| Value::Int((start + index * step) as i64))))
}

fn sum(a: Arguments) -> Result<Sum, Fault> {
    let mut sum = Sum::default();
    for item in a.list(0)? {
        Sum::check(item)?;
        sum.add(item);
    }
    Ok(sum)
}
