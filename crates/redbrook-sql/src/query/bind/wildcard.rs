//! `*`. Where a table's fields are not all known, they travel in one object, and any that `*` lacks is taken out of that.

use sqlparser::ast::{ExcludeSelectItem, Ident, WildcardAdditionalOptions};
use sqlparser::tokenizer::Location;

use super::expression::Context;
use super::scope::{Merged, is_named, unknown_in};
use super::select::Output;
use super::{Binder, Item};
use crate::problem::Problem;
use crate::query::mistake::Result;
use crate::query::parse::table_name;
use crate::query::relation::Definition;
use crate::query::scalar::{Column, Scalar};

impl Binder<'_> {
    /// What `*` stands for. A column of `using` comes once.
    pub(super) fn all_items(&mut self, context: Context, objects: &mut Vec<Definition>) -> Vec<Item> {
        let mut items = Vec::from_iter(context.scope.tables.iter().flat_map(|(_, items)| items).cloned());
        for Merged { name, column, of: [left, right] } in &context.scope.merged {
            let [first, second] =
                [left, right].map(|own| items.iter().position(|item| self.holds(item, *own)));
            let Some((first, second)) = first.zip(second).filter(|(first, second)| first < second) else {
                continue;
            };
            self.omit(&mut items[second], name, context.place, objects);
            match &mut items[second] {
                // By this, a query around it can name the column.
                Item::Members(_, known) => known.push((name.clone(), *column)),
                _ => drop(items.remove(second)),
            }
            match &mut items[first] {
                Item::Named(_, own) => *own = *column,
                _ if column == left => {}
                open => {
                    self.omit(open, name, context.place, objects);
                    items.insert(first, Item::Named(name.clone(), *column));
                }
            }
        }
        items
    }

    pub(super) fn wildcard(
        &mut self,
        items: &[Item],
        options: &WildcardAdditionalOptions,
        context: Context,
        objects: &mut Vec<Definition>,
    ) -> Result<Vec<Output>> {
        let place = options.wildcard_token.0.span.start;
        let mut outputs = Vec::from_iter(items.iter().map(|item| Output::of(item, place)));
        let excluded = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for path in excluded {
            let name = table_name(path);
            if path.0.len() > 1 {
                let problem = Problem::new("`exclude` takes bare names");
                return Err(problem
                    .help("put the table before the star, as in `o.* exclude (id)`")
                    .on(&name));
            }
            self.take_out(&mut outputs, &name, objects).ok_or_else(|| unknown_in(items, &name).on(&name))?;
        }
        for replacement in options.opt_replace.iter().flat_map(|all| &all.items) {
            let (name, value) = (&replacement.column_name, self.scalar(&replacement.expr, context)?);
            let position =
                self.take_out(&mut outputs, name, objects).ok_or_else(|| unknown_in(items, name).on(name))?;
            outputs.insert(position, Output::Value(name.value.as_str().into(), value));
        }
        Ok(outputs)
    }

    /// Takes out every column of this name, and gives the position for one that replaces them, if there can be any.
    fn take_out(
        &mut self,
        outputs: &mut Vec<Output>,
        name: &Ident,
        objects: &mut Vec<Definition>,
    ) -> Option<usize> {
        let is_it = |output: &Output| matches!(output, Output::Value(own, _) if is_named(own, &name.value));
        let mut position = outputs.iter().position(is_it);
        outputs.retain(|output| !is_it(output));
        for (own, output) in outputs.iter_mut().enumerate() {
            if let Output::Rest(open, place) = output {
                self.omit(open, &name.value, *place, objects);
                position.get_or_insert(own + 1);
            }
        }
        position
    }

    pub(super) fn holds(&self, item: &Item, column: Column) -> bool {
        match item {
            Item::Named(_, own) => *own == column,
            Item::Fields(scan) => self.columns.scan(*scan).fields.iter().any(|(_, own)| *own == column),
            Item::Members(_, known) => known.iter().any(|(_, own)| *own == column),
        }
    }

    /// Takes a field out of an item that stands for any number of them.
    fn omit(&mut self, item: &mut Item, name: &str, place: Location, objects: &mut Vec<Definition>) {
        self.gather(item);
        if let Item::Members(object, known) = item {
            let rest = self.columns.add("*");
            objects.push((rest, Scalar::of(std::mem::replace(object, rest), place).without(name)));
            known.retain(|(own, _)| !is_named(own, name));
        }
    }

    /// Puts a table's fields in one object. From here on, the table cannot be asked for another.
    pub(super) fn gather(&mut self, item: &mut Item) {
        if let Item::Fields(scan) = *item {
            *item = Item::Members(self.columns.scan(scan).whole, self.columns.known_fields(scan));
        }
    }
}
