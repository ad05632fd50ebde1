//! How the second of two results differs from the first.

use maud::{Markup, html};

use crate::bench::comparison::Comparison;
use crate::bench::result::Results;

/// A change for the worse is marked from this size on.
const NOTABLE: f64 = 0.1;

pub fn tables(base: &Results, new: &Results) -> Markup {
    let Comparison { pairs, unpaired, .. } = Comparison::of(base, new);
    let unpaired = unpaired.concat();
    html! {
        @if let Some(first) = pairs.first() {
            section.card #differences {
                h2 { "Differences" }
                p.note { "Base: " (first.base.label) ". New: " (first.new.label) "." }
                .pairs {
                    @for pair in &pairs {
                        div {
                            table {
                                thead { tr {
                                    th.text.group { (pair.title()) }
                                    @for heading in ["Base", "New", "Change"] { th { (heading) } }
                                } }
                                tbody { @for difference in pair.differences() {
                                    @let [base, new, change] = difference.cells();
                                    tr {
                                        td.text { (difference.name) }
                                        td { (base) }
                                        td { (new) }
                                        td.worse[difference.is_worse_by(NOTABLE)] { (change) }
                                    }
                                } }
                            }
                            @for condition in pair.changed_conditions() { p.note { (condition) } }
                        }
                    }
                }
                @if !unpaired.is_empty() {
                    p.note { "Only one of the two has a run at " (unpaired.join(", ")) "." }
                }
            }
        }
    }
}
