//! A query's result: its columns under their names, in order.

use smol_str::{SmolStr, format_smolstr};
use sqlparser::tokenizer::Location;

use super::{Emitter, Table, and_those_of};
use crate::plan::{Op, WindowKind};
use crate::projection::Projection;
use crate::query::bind::Item;
use crate::query::columns::{ColumnSet, ScanId};
use crate::query::mistake::Result;
use crate::query::relation::{Operator, Relation};
use crate::query::scalar::{Column, Scalar};

impl Emitter<'_> {
    pub(in crate::query) fn table(&mut self, mut relation: Relation, items: &[Item]) -> Result<Table> {
        if let [Item::Fields(scan)] = *items
            && only_filters(&relation, scan)
        {
            let rows = self.emit(relation, &ColumnSet::new())?;
            let times = self.columns.scan(scan).table.times.clone();
            return Ok(Table { node: rows.node, times });
        }
        let (mut names, mut values, mut objects) = (Vec::<SmolStr>::new(), Vec::new(), Vec::new());
        let mut taken = foldhash::HashSet::<SmolStr>::default();
        for item in items {
            let (name, column) = match *item {
                Item::Named(ref name, column) => (name.as_str(), column),
                Item::Fields(scan) => ("*", self.columns.scan(scan).whole),
                Item::Members(object, _) => ("*", object),
            };
            let mut spellings =
                [name.into()].into_iter().chain((1..).map(|number| format_smolstr!("{name}_{number}")));
            names.push(spellings.find(|name| taken.insert(name.clone())).unwrap_or_default());
            objects.extend(names.last().filter(|_| !matches!(item, Item::Named(..))).cloned());
            values.push(Scalar::of(column, Location::empty()));
        }
        // What is computed for one output alone is computed in its place.
        if let Operator::Compute(definitions) = &relation.operator {
            let is = |column: Column| move |value: &&mut Scalar| value.as_column() == Some(column);
            if definitions.iter().all(|(column, _)| values.iter_mut().filter(is(*column)).count() <= 1) {
                for (column, definition) in definitions {
                    values.iter_mut().filter(is(*column)).for_each(|value| *value = definition.clone());
                }
                (_, relation) = relation.peel();
            }
        }
        // A window's bounds take the place of any fields of their names.
        let bounds = [WindowKind::START, WindowKind::END];
        let windowed =
            names.windows(3).position(|next| objects.contains(&next[0]) && next[1..] == bounds[..]);
        if let Some(object) = windowed.map(|position| &mut values[position]) {
            *object = object.without(&bounds[0]).without(&bounds[1]);
        }
        let rows = self.emit(relation, &and_those_of(&ColumnSet::new(), &values))?;
        let compiled = values.iter().map(|value| self.compile(value, &rows)).collect::<Result<Vec<_>>>()?;
        let timings = names
            .iter()
            .zip(&values)
            .map(|(name, value)| Some((name.clone(), self.timing(value, &rows.times)?)));
        let mut times = Vec::from_iter(timings.flatten());
        let projection = Projection::new(names.iter().cloned().zip(compiled));
        let mut node = self.add(Op::Project(projection), &[rows.node], Location::empty())?;
        if let Some(first) = names.iter().position(|name| objects.contains(name)) {
            // After `*`, a name may be taken by a field that is not known yet.
            let certain = &names[..if windowed == Some(first) { first + 3 } else { first }];
            times.retain(|(name, _)| certain.contains(name));
            let fields = match &items[first] {
                Item::Fields(scan) => &self.columns.scan(*scan).fields[..],
                Item::Members(_, known) => &known[..],
                Item::Named(..) => &[],
            };
            let fields = fields.iter().filter(|(name, _)| !certain.contains(name));
            times.extend(
                fields.filter_map(|(name, column)| Some((name.clone(), rows.times.get(column)?.clone()))),
            );
            node = self.add(Op::Spread(objects), &[node], Location::empty())?;
        }
        Ok(Table { node, times })
    }
}

fn only_filters(relation: &Relation, scan: ScanId) -> bool {
    match relation.operator {
        Operator::Filter(_) => only_filters(&relation.inputs[0], scan),
        Operator::Scan(own) => own == scan,
        _ => false,
    }
}
