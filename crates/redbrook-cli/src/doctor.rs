//! `redbrook doctor`.

use clap::Args;
use redbrook::StoreLocation;
use redbrook::redis::doctor::{Finding, Verdict};

use crate::exit::{Failure, Status};
use crate::output;
use crate::report::{self, Format};
use crate::store::StoreFlags;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    store: StoreFlags,
}

pub(crate) async fn execute(Arguments { format, store }: Arguments) -> Result<Status, Failure> {
    let StoreLocation::Redis(redis) = store.locate()? else {
        return Err(Failure::usage("the doctor looks at a server; give --store a redis:// URL"));
    };
    let (findings, mut node) = (redis.doctor().await?, &None);
    for finding in &findings {
        if !format.json && std::mem::replace(&mut node, &finding.node) != &finding.node {
            output::print(&format!("\n{}", report::cell(node.as_ref())))?;
        }
        output::print(&if format.json { output::json(finding)? } else { describe(finding) })?;
    }
    Ok(if findings.iter().any(|finding| finding.verdict == Verdict::Problem) {
        Status::Failed
    } else {
        Status::Done
    })
}

fn describe(Finding { check, verdict, found, fix, .. }: &Finding) -> String {
    let fix = fix.as_ref().map_or_else(String::new, |fix| format!("\n{:22}{fix}", ""));
    format!("{:9}{check:13}{}{fix}", format!("{verdict:?}").to_lowercase(), report::line(&[found]))
}
