//! A query's result: its columns under their names, in order.

use smol_str::{SmolStr, format_smolstr};
use sqlparser::tokenizer::Location;

use super::{Emitter, Table, and_those_of};
use crate::plan::Op;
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
        for item in items {
            let (name, column) = match *item {
                Item::Named(ref name, column) => (name.as_str(), column),
                Item::Fields(scan) => ("*", self.columns.scan(scan).whole),
                Item::Members(object) => ("*", object),
            };
            let mut spellings =
                [name.into()].into_iter().chain((1..).map(|number| format_smolstr!("{name}_{number}")));
            names.push(spellings.find(|name| !names.contains(name)).unwrap_or_default());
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
        let rows = self.emit(relation, &and_those_of(&ColumnSet::new(), &values))?;
        let compiled = values.iter().map(|value| self.compile(value, &rows)).collect::<Result<Vec<_>>>()?;
        let timings = names
            .iter()
            .zip(&values)
            .map(|(name, value)| Some((name.clone(), self.timing(value, &rows.times)?)));
        let mut times = Vec::from_iter(timings.flatten());
        let projection = Projection::new(names.iter().cloned().zip(compiled));
        let mut node = self.add(Op::Project(projection), &[rows.node], Location::empty())?;
        if !objects.is_empty() {
            // After `*`, a name may be taken by a field that is not known yet.
            times.retain(|(name, _)| {
                names.iter().take_while(|name| !objects.contains(name)).any(|it| it == name)
            });
            if let Some(&Item::Fields(scan)) = items.first() {
                let fields = self.columns.scan(scan).fields.iter();
                times.extend(
                    fields.filter_map(|(name, column)| Some((name.clone(), rows.times.get(column)?.clone()))),
                );
            }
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
