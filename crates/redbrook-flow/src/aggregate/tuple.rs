use redbrook_core::Cause;

use super::{Aggregate, Parts, Unmerge};
use crate::event::Stamp;

macro_rules! tuple {
    ($($aggregate:ident $index:tt)+) => {
        impl<T, $($aggregate: Aggregate<T>),+> Aggregate<T> for ($($aggregate,)+) {
            type Accumulator = ($($aggregate::Accumulator,)+);
            type Output = ($($aggregate::Output,)+);

            fn start(&self) -> Self::Accumulator {
                ($(self.$index.start(),)+)
            }

            fn add(&self, accumulator: &mut Self::Accumulator, record: &T, stamp: Stamp) {
                $(self.$index.add(&mut accumulator.$index, record, stamp);)+
            }

            fn merge(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) {
                $(self.$index.merge(&mut accumulator.$index, &other.$index);)+
            }

            fn finish(&self, accumulator: &Self::Accumulator) -> Result<Self::Output, Cause> {
                Ok(($(self.$index.finish(&accumulator.$index)?,)+))
            }

            fn admit(&self, accumulator: &Self::Accumulator, record: &T, stamp: Stamp) -> Result<(), Cause> {
                $(self.$index.admit(&accumulator.$index, record, stamp)?;)+
                Ok(())
            }

            fn can_unmerge(&self) -> Unmerge {
                Unmerge::Possible$(.and(self.$index.can_unmerge()))+
            }

            fn unmerge(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) {
                $(if self.$index.can_unmerge() != Unmerge::No {
                    self.$index.unmerge(&mut accumulator.$index, &other.$index);
                })+
            }

            fn remainder(&self, accumulator: &Self::Accumulator) -> Self::Accumulator {
                ($(match self.$index.can_unmerge() {
                    Unmerge::Possible | Unmerge::Wanted => self.$index.start(),
                    Unmerge::No => accumulator.$index.clone(),
                    Unmerge::Partly => self.$index.remainder(&accumulator.$index),
                },)+)
            }

            fn set_remainder(&self, accumulator: &mut Self::Accumulator, remainder: Self::Accumulator) {
                $(match self.$index.can_unmerge() {
                    Unmerge::Possible | Unmerge::Wanted => {}
                    Unmerge::No => accumulator.$index = remainder.$index,
                    Unmerge::Partly => self.$index.set_remainder(&mut accumulator.$index, remainder.$index),
                })+
            }

            fn check(&self) -> Result<(), Cause> {
                $(self.$index.check()?;)+
                Ok(())
            }

            fn is_worth_rewriting(&self, accumulator: &Self::Accumulator) -> bool {
                $(self.$index.is_worth_rewriting(&accumulator.$index))||+
            }

            fn parts(&self, accumulator: &mut Self::Accumulator) -> Option<Parts<Self::Accumulator>> {
                let parts = ($(self.$index.parts(&mut accumulator.$index),)+);
                if $(parts.$index.is_none())&&+ {
                    return None;
                }
                let parts = ($(
                    parts.$index.unwrap_or_else(|| Parts { head: accumulator.$index.clone(), growth: None }),
                )+);
                let has_grown = $(parts.$index.growth.is_some())||+;
                Some(Parts {
                    head: ($(parts.$index.head,)+),
                    growth: has_grown.then(|| ($(parts.$index.growth.unwrap_or_else(|| self.$index.start()),)+)),
                })
            }
        }
    };
}

tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
