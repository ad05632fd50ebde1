//! Makes a slave the master of its broker.

use maud::html;

use crate::client::admin::{Promoted, PromotionPlan};
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::parts::{Tone, banner, heading, sentence};
use crate::console::html::{Page, Section, forms};
use crate::console::visit::{Done, Visit};

fn target(given: &Fields) -> Result<(&str, Option<u32>), Failure> {
    let broker = given.get("broker").ok_or_else(|| Failure::invalid("no broker is named"))?;
    Ok((broker, given.read("id", str::parse)?))
}

/// What a person has agreed to. Somebody else may promote meanwhile, or another node fail.
fn gist(plan: &PromotionPlan) -> String {
    format!("{} {} {}", plan.candidate(), plan.doubts.len(), plan.risks.len())
}

pub async fn preview(visit: Visit) -> Result<Page, Failure> {
    let (broker, id) = target(visit.query())?;
    visit.watcher.survey().await?.check_is_admin()?;
    // Planned with force, a promotion names its risks in place of refusing.
    let plan = visit.fresh_cluster().await?.plan_promotion(broker, id, true).await?;
    let candidate = plan.candidate();
    let loss = match plan.master() {
        Some(master) => format!(
            "make {candidate} the master of {broker}, and {master} its slave. Sends fail for a moment"
        ),
        None => format!(
            "make {candidate} the master of {broker}. The old master becomes a slave when it returns"
        ),
    };
    let fields = html! {
        (forms::hidden(&visit.here().with("shown", gist(&plan)).query))
        @for doubt in &plan.doubts { (banner(Tone::Warning, sentence(doubt))) }
        @for risk in &plan.risks { (banner(Tone::Bad, html! { b { "Messages may be lost: " } (risk) "." })) }
        @if !plan.risks.is_empty() {
            (forms::check("Go ahead, though acknowledged messages may be lost", "force", false))
        }
    };
    let body = html! {
        (heading(&format!("Promote a slave of {broker}"), "It takes the sends from then on.", html! {}))
        section.card { (forms::destroy(Address::of(&["promote"]), fields, loss, broker, "Promote")) }
    };
    Ok(Page::still(Section::Overview, "Promote", body))
}

pub async fn carry_out(visit: Visit, form: Fields) -> Result<Done, Failure> {
    let (broker, id) = target(&form)?;
    form.confirm(broker)?;
    visit.watcher.survey().await?.check_is_admin()?;
    let plan = visit
        .fresh_cluster()
        .await?
        .plan_promotion(broker, id, form.get("force").is_some())
        .await?;
    if form.raw("shown") != gist(&plan) {
        let cause = format!("nothing was changed: {broker} is no longer as shown; reload the page");
        return Err(Failure::invalid(cause));
    }
    let mut warnings = Vec::new();
    let Promoted { address, term, risks, lacks_slave } =
        plan.carry_out(|it| warnings.push(it)).await?;
    let warnings =
        warnings.into_iter().chain(risks).chain(lacks_slave).map(|it| format!(" Warning: {it}."));
    let text = format!(
        "{address} is the master of {broker}, in term {term}.{}",
        String::from_iter(warnings)
    );
    Ok(Done(text, Address::of(&[])))
}
