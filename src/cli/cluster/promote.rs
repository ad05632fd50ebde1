//! `ringmq cluster promote`: makes one of a broker's slaves the master, itself or through the
//! controllers.

use std::io::{self, IsTerminal};

use clap::Args;
use serde_json::json;

use crate::cli::session::{Consent, Outcome, Session, note};
use crate::client::admin::Promoted;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq cluster promote broker-a
  ringmq cluster promote broker-a --id 2 --force")]
pub struct Promote {
    /// The broker's name
    broker: String,

    /// The slave to promote [default: the one with the longest log]
    #[arg(long, value_name = "N")]
    id: Option<u32>,

    /// Go ahead even if acknowledged messages may be lost
    #[arg(long)]
    force: bool,
}

impl Promote {
    pub async fn run(self, session: Session) -> Outcome {
        let Self { broker, id, force } = self;
        let plan = session.cluster.plan_promotion(&broker, id, force).await?;
        let mut warnings = plan.doubts.clone();
        warnings.iter().for_each(|doubt| note(&format!("warning: {doubt}")));
        if !warnings.is_empty() && !force && io::stdin().is_terminal() {
            Consent { yes: false }.obtain(&format!("promote {} all the same", plan.candidate()))?;
        }
        let Promoted { address, term, risks, lacks_slave } =
            plan.carry_out(|failure| note(&failure)).await?;
        risks.iter().chain(&lacks_slave).for_each(|it| note(&format!("warning: {it}")));
        warnings.extend(lacks_slave);
        let text = format!("{address} is the master of {broker}, in term {term}\n");
        session.report(
            json!({ "broker": broker, "address": address, "term": term, "risks": risks, "warnings": warnings }),
            text,
        )
    }
}
