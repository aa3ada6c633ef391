//! A job file's `steps`. A new step is a file that binds its model onto a node of the plan, and a line in each list here.

mod dedupe;
mod explode;
mod filter;
mod join;
mod lookup;
mod pairing;
mod pattern;
mod rate_limit;
mod running;
mod select;
mod set;
mod window;

use redbrook_sql::plan::{NodeId, Op};
use redbrook_sql::problem::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bind::Binder;
use crate::yaml::{OneOf, Spanned};

pub(crate) type Model = OneOf<Common, Kind>;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Common {
    pub(crate) id: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "step", rename_all = "snake_case")]
pub(crate) enum Kind {
    Filter(filter::Model),
    Select(select::Model),
    Set(set::Model),
    Explode(explode::Model),
    Dedupe(dedupe::Model),
    RateLimit(rate_limit::Model),
    Running(running::Model),
    Join(Box<join::Model>),
    Lookup(Box<lookup::Model>),
    Match(pattern::Model),
    Window(Box<window::Model>),
}

impl Kind {
    /// Checks the step against what is known of `input`, and gives what its node does and that node's inputs.
    pub(crate) fn bind(self, input: NodeId, binder: &mut Binder) -> Result<(Op, Vec<NodeId>), Problem> {
        let known = &binder.output(input).clone();
        let op = match self {
            Self::Filter(model) => filter::bind(&model, known),
            Self::Select(model) => select::bind(&model, known),
            Self::Set(model) => set::bind(&model, known),
            Self::Explode(model) => explode::bind(&model, known),
            Self::Dedupe(model) => dedupe::bind(&model, known),
            Self::RateLimit(model) => rate_limit::bind(&model, known, &mut binder.bound.limits),
            Self::Running(model) => running::bind(&model, known),
            Self::Match(model) => pattern::bind(&model, known, binder.plan().new_nesting()),
            Self::Window(model) => window::bind(&model, known),
            Self::Join(model) => {
                return join::bind(*model, known, binder).map(|(op, with)| (op, vec![input, with]));
            }
            Self::Lookup(model) => {
                return lookup::bind(*model, known, binder).map(|(op, table)| (op, vec![input, table]));
            }
        };
        Ok((op?, vec![input]))
    }
}
