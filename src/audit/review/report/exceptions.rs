//! The report's sections on what was not decided as usual: incidents, writes that failed open, and what it cannot see.

use maud::{Markup, html};

use super::{Report, text};
use crate::api::pause::Outcome;
use crate::audit::review::incidents::Incident;
use crate::audit::review::incidents::text::{joined, outcome};
use crate::text::word;

const MAX_LISTED: usize = 200;

/// Whether somebody still has to act, or to find out what became of the edits.
pub(super) fn is_unsettled(incident: &Incident) -> bool {
    incident.outcome == Outcome::Open
        || (incident.outcome == Outcome::Unknown && incident.edits > 0)
}

pub(super) fn incidents(all: &[Incident]) -> Markup {
    let (unsettled, closed): (Vec<_>, Vec<_>) = all
        .iter()
        .rev()
        .partition(|incident| is_unsettled(incident));
    html! {
        section #open {
            h2 { "Still open" }
            @if unsettled.is_empty() { p.quiet { "No incident is open, and none has edits whose outcome is unknown." } }
            (incident_table(&unsettled))
        }
        @if !closed.is_empty() {
            section #incidents { h2 { "Closed incidents" } (incident_table(&closed)) }
        }
    }
}

fn incident_table(incidents: &[&Incident]) -> Markup {
    html! {
        @if !incidents.is_empty() {
            table.cards {
                thead { tr { th { "Ticket" } th { "Who" } th { "Edited" } th { "Outcome" } } }
                @for incident in incidents.iter().take(MAX_LISTED) {
                    tr {
                        td { b { (text(&incident.ticket)) } " " div.quiet { (incident.opened.strftime("%F %R")) " " (text(&joined(&incident.clusters))) } }
                        td data-label="Who" {
                            (text(&joined(&incident.users)))
                            @if !incident.approvers.is_empty() { div.quiet { "approved by " (text(&joined(&incident.approvers))) } }
                        }
                        td data-label="Edited" { (text(&joined(&incident.objects))) " " div.quiet { "Edits: " (incident.edits) } }
                        td data-label="Outcome" class={ "outcome " (word(incident.outcome)) } { (text(&outcome(incident).replace('`', ""))) }
                    }
                }
            }
        }
        @if incidents.len() > MAX_LISTED { p.quiet { "And " (incidents.len() - MAX_LISTED) " more: " code { "audit incidents" } "." } }
    }
}

pub(super) fn changes(report: &Report<'_>) -> Markup {
    html! {
        section #changes {
            h2 { "Changes that bypassed Git" }
            @if report.changes.is_empty() {
                p.quiet { "None." }
            } @else {
                table.cards {
                    thead { tr { th { "Time (UTC)" } th { "Who" } th { "Ticket" } th { "Change" } th { "Outcome" } } }
                    @for change in report.changes.iter().rev().take(MAX_LISTED) {
                        tr {
                            td.time { (change.time.strftime("%F %T")) " " div.quiet { (text(&change.cluster)) } }
                            td data-label="Who" { (text(&change.user)) }
                            td data-label="Ticket" {
                                (text(change.ticket.as_deref().unwrap_or("none")))
                                @if let Some(approver) = &change.approver {
                                    " " div.quiet { "approved by " (text(approver)) }
                                }
                            }
                            td data-label="Change" { b { (text(&change.object.to_string())) } " " div.quiet { (text(&change.what())) } }
                            td data-label="Outcome" class={ "outcome " (word(change.outcome)) } { (text(&change.outcome_text().replace('`', ""))) }
                        }
                    }
                }
                @if report.changes.len() > MAX_LISTED {
                    p.quiet { "These are the latest " (MAX_LISTED) ". " code { "audit changes" } " has all." }
                }
            }
        }
    }
}

pub(super) fn failed_open(report: &Report<'_>) -> Markup {
    let Some(writes) = &report.failed_open else {
        return html! {};
    };
    html! {
        section #failed-open {
            h2 { "Writes that failed open" }
            @if writes.is_empty() {
                p.quiet { "None in the API server's log that was given." }
            } @else {
                p.quiet { "The API server could not ask handsoff, and let these through unjudged." }
                table.cards {
                    thead { tr { th { "Time (UTC)" } th { "Who" } th { "Write" } } }
                    @for write in writes.iter().rev().take(MAX_LISTED) {
                        tr {
                            td.time { (write.time.strftime("%F %T")) }
                            td data-label="Who" { (text(&write.username)) }
                            td data-label="Write" {
                                (text(&write.verb)) " " b { (text(&write.object.to_string())) }
                                div.quiet { (text(&crate::audit::review::log::api_event_text(&write.api_audit))) }
                            }
                        }
                    }
                }
                @if writes.len() > MAX_LISTED { p.quiet { "And " (writes.len() - MAX_LISTED) " more: " code { "audit log --api-audit" } "." } }
            }
        }
    }
}

pub(super) fn out_of_scope(report: &Report<'_>) -> Markup {
    html! {
        section #scope {
            h2 { "What this report cannot show" }
            ul {
                li { "Objects that neither Argo CD nor Flux manages, except where a rule of the policy has " code { "unmanaged" } "." }
                li { "Anything where the mode is " code { "off" } ", and namespaces that the webhook leaves out." }
                li { "Writes by managers and controllers, what people do inside a Pod, and changes to admission webhooks and policies." }
                li { "Whether an edit outside an incident still stands. " code { "handsoff drift" } " tells." }
                @if report.failed_open.is_none() {
                    li { "Writes that went through while handsoff could not be reached, and whether a write was stored. Give " code { "--api-audit" } " for those." }
                }
            }
        }
    }
}
