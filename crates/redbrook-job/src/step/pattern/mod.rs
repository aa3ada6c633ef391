//! `match`: finds a pattern among each key's records.

mod stage;
mod times;

use redbrook_flow::pattern;
use redbrook_sql::plan::{Match, Op, Properties};
use redbrook_sql::problem::Problem;
use redbrook_sql::schema::Nesting;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::bind::require_time;
use crate::duration::Duration;
use crate::projection;
use crate::yaml::Spanned;

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(deny_unknown_fields)]
pub(crate) struct Model {
    #[serde(default)]
    by: projection::Model,
    pattern: Spanned<Vec<Spanned<stage::Model>>>,
    within: Option<Spanned<Duration>>,
    #[serde(default)]
    overlap: Overlap,
    max_partial_matches: Option<Spanned<usize>>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[schemars(inline)]
#[serde(rename = "rule for overlaps", rename_all = "snake_case")]
enum Overlap {
    #[default]
    All,
    Skip,
}

pub(super) fn bind(model: &Model, input: &Properties, nesting: Nesting) -> Result<Op, Problem> {
    require_time(input, "a `match`")?;
    let mut node = Match::new(projection::compile(&model.by, &input.schema)?, &input.schema, nesting)?;
    if model.pattern.is_empty() {
        return Err(model
            .pattern
            .problem("the pattern has no stages")
            .help("list them, as in `- {name: big, where: amount > 100}`"));
    }
    model.configure(&mut node)?;
    for (index, written) in model.pattern.iter().enumerate() {
        let stage = written.bind(&node, &model.pattern[index..])?;
        // Checking as it grows gives a mistake its own stage's line.
        written.check(|_| node.check_stage(&stage))?;
        written.name.check(|_| node.add_stage(stage))?;
    }
    Ok(Op::Match(node))
}

impl Model {
    fn configure(&self, node: &mut Match) -> Result<(), Problem> {
        if let Some(within) = self.within.as_ref().filter(|within| within.0.is_zero()) {
            return Err(within
                .problem("`within` is zero")
                .help("give it the most time that a match may take"));
        }
        if let Some(most) = self.max_partial_matches.as_ref().filter(|most| ***most == 0) {
            return Err(most.problem("`max_partial_matches` is at least 1"));
        }
        node.within = self.within.as_ref().map(|within| within.0);
        node.max_partial_matches = self.max_partial_matches.as_deref().copied();
        node.overlap = match self.overlap {
            Overlap::All => pattern::Overlap::All,
            Overlap::Skip => pattern::Overlap::Skip,
        };
        Ok(())
    }
}
