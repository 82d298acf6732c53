//! The audit report: one HTML page that needs no other file. Maud escapes every value.

mod chart;
mod exceptions;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::apiserver_log::{ApiAudit, FailedOpen};
use super::incidents::Incident;
use super::incidents::changes::Change;
use super::log::sides;
use super::summary::{Ranking, Summary, UnlockSummary, Write};
use crate::audit::record::attribution::by_argos_word;
use crate::audit::verify::{self, Integrity, text};
use crate::gitops::manager_title;
use crate::text::{printable, shortened, word};

const MAX_RANKED: usize = 8;
const MAX_BLOCKABLE: usize = 15;
/// With more unlocks than this, their details start collapsed.
const MAX_OPEN_UNLOCKS: usize = 3;
const MAX_VALUE_BYTES: usize = 240;
const SCRIPT: &str = include_str!("report/search.js");

pub(crate) struct Report<'a> {
    pub summary: &'a Summary,
    pub integrity: &'a Integrity,
    /// Says which filters were set.
    pub scope: &'a str,
    pub incidents: &'a [Incident],
    /// The latest of those that bypassed Git, oldest first.
    pub changes: &'a [Change],
    pub api_audit: &'a ApiAudit,
    /// Oldest first. Without the API server's log, they are not known.
    pub failed_open: Option<Vec<&'a FailedOpen>>,
}

/// Users' text, cut to a length that fits a cell.
fn text(text: &str) -> String {
    printable(&shortened(text, MAX_VALUE_BYTES))
}

pub(crate) fn html(report: &Report<'_>) -> String {
    let &Report {
        summary,
        integrity,
        scope,
        api_audit,
        ..
    } = report;
    let script_hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, SCRIPT.as_bytes());
    let script_hash = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, script_hash);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content={ "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-" (script_hash) "'" };
                title { "Hand edits: audit report" }
                style { (PreEscaped(include_str!("report/style.css"))) }
            }
            body {
                header {
                    h1 { "Hand edits" }
                    p.quiet {
                        @if let Some((from, to)) = integrity.from.zip(integrity.to) {
                            (from.strftime("%F %R")) " to " (to.strftime("%F %R")) " UTC. "
                        }
                        (scope)
                    }
                }
                (figures(report))
                (exceptions::incidents(report.incidents))
                (exceptions::changes(report))
                (exceptions::failed_open(report))
                section { h2 { "Decisions over time" } (chart::draw(&summary.timeline, integrity)) }
                div.columns {
                    (ranking("Who", &summary.users, String::clone))
                    (ranking("What", &summary.objects, String::clone))
                    (ranking("Why", &summary.reasons, |reason| word(reason)))
                }
                (blockable(summary))
                (unlocks(summary, api_audit))
                (integrity_section(integrity))
                (exceptions::out_of_scope(report))
                (decisions(summary, api_audit))
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    page.into_string() + "\n"
}

fn figures(report: &Report<'_>) -> Markup {
    let &Report {
        summary,
        integrity,
        incidents,
        ..
    } = report;
    let unsettled = incidents
        .iter()
        .filter(|incident| exceptions::is_unsettled(incident))
        .count();
    html! {
        div.figures {
            div { a href="#open" { b.warn[unsettled > 0] { (unsettled) } } "still open, of " (crate::text::count(incidents.len(), "incident")) }
            div { b { (summary.round_git) } "edits bypassed Git" }
            div { b.deny[summary.total.denied > 0] { (summary.total.denied) } "denied, of " (summary.total.total()) " recorded writes" }
            div { b.warn[summary.blockable_total > 0] { (summary.blockable_total) } "passed that deny mode would block" }
            @if let Some(writes) = &report.failed_open { div { a href="#failed-open" { b.deny[!writes.is_empty()] { (writes.len()) } } "failed open" } }
            div { a href="#integrity" { b class=(word(integrity.verdict)) { (word(integrity.verdict)) } } "state of the record" }
        }
    }
}

fn ranking<K: std::hash::Hash + Ord>(
    title: &str,
    ranking: &Ranking<K>,
    name: impl Fn(&K) -> String,
) -> Markup {
    let top = ranking.top(MAX_RANKED);
    html! {
        section {
            h2 { (title) }
            @for (key, count) in &top {
                div.rank {
                    span title=(printable(&name(key))) { (printable(&name(key))) }
                    b { @if !ranking.is_exact { "≥ " } (count) }
                    i style={ "width:" (count.saturating_mul(100) / top[0].1.max(1)) "%" } {}
                }
            }
        }
    }
}

fn blockable(summary: &Summary) -> Markup {
    html! {
        section {
            h2 { "What deny mode would have blocked" }
            @if summary.blockable_total == 0 {
                p.quiet { "Nothing that went through." }
            } @else {
                table.cards {
                    thead { tr { th { "Who (the top " (MAX_BLOCKABLE) ")" } th { "On objects of" } th.number { "Writes" } } }
                    @for ((user, manager), count) in summary.blockable.top(MAX_BLOCKABLE) {
                        tr { td { (printable(user)) } td data-label="Manager" { (printable(manager)) } td.number data-label="Writes" { (count) } }
                    }
                }
            }
        }
    }
}

fn unlocks(summary: &Summary, api_audit: &ApiAudit) -> Markup {
    let is_open = summary.unlocks.len() <= MAX_OPEN_UNLOCKS;
    html! {
        section {
            h2 { "Unlocks" }
            @if summary.unlocks.is_empty() { p.quiet { "None." } }
            @if summary.are_unlocks_cut { p.quiet { "The latest " (summary.unlocks.len()) ". Use --until for earlier ones." } }
            @for unlock in summary.unlocks.values().rev() { (unlock_details(unlock, is_open, api_audit)) }
        }
    }
}

fn unlock_details(unlock: &UnlockSummary, is_open: bool, api_audit: &ApiAudit) -> Markup {
    let UnlockSummary {
        facts,
        cluster,
        created_by,
        ended,
        edit_count,
        edits,
    } = unlock;
    html! {
        details open[is_open] {
            summary {
                b { (printable(&facts.reason)) }
                span.quiet {
                    " " (printable(&facts.covers)) @if !cluster.is_empty() { " in " (printable(cluster)) }
                    ", for " (printable(&facts.user))
                    @if let Some(creator) = created_by.as_ref().filter(|creator| **creator != facts.user) {
                        ", granted by " (printable(creator))
                    }
                    ", " (facts.from.strftime("%F %R")) " to " (ended.unwrap_or(facts.until).strftime("%F %R"))
                    @if ended.is_some() { " (ended early)" }
                    ". Edits: " (edit_count)
                    @if *edit_count > edits.len() as u64 { ", of which the first " (edits.len()) " are shown" }
                }
            }
            table.writes.cards { @for write in edits { (row(write, api_audit)) } }
        }
    }
}

fn integrity_section(integrity: &Integrity) -> Markup {
    html! {
        section #integrity {
            h2 { "Is this record complete?" }
            p { b class=(word(integrity.verdict)) { (verify::text::standing(integrity)) } }
            p.quiet { (verify::text::extent(integrity)) }
            @if !integrity.findings.is_empty() {
                table.cards {
                    thead { tr { th { "Finding" } th { "When" } th { "What" } th { "Stream" } } }
                    @for finding in &integrity.findings {
                        tr {
                            td { span.tag.deny[finding.sort.is_tampering()] { (word(finding.sort)) } }
                            td.time { (verify::text::when(finding)) }
                            td { (printable(&shortened(&finding.message, 600))) }
                            td.quiet { (printable(&shortened(&finding.stream, 40))) }
                        }
                    }
                }
            }
            @if integrity.unlisted() > 0 { p.quiet { "And " (integrity.unlisted()) " more." } }
        }
    }
}

fn decisions(summary: &Summary, api_audit: &ApiAudit) -> Markup {
    html! {
        section {
            h2 { "Decisions" }
            p.quiet {
                input #search type="search" placeholder="Search users, objects, fields, reasons" aria-label="Search";
                span #shown { (summary.writes.len()) } " of the latest " (summary.writes.len()) " writes, with "
                (summary.folded) " retries folded in. For earlier ones, use the filters or " code { "audit log" } "."
            }
            table.writes.cards {
                thead { tr { th { "Time (UTC)" } th { "Who" } th { "Decision" } th { "Object and changes" } } }
                tbody #writes { @for write in summary.writes.values().rev() { (row(write, api_audit)) } }
            }
        }
    }
}

fn row(write: &Write, api_audit: &ApiAudit) -> Markup {
    let Write {
        time,
        id,
        cluster,
        decision,
        reviews,
        argo_user,
    } = write;
    html! {
        tr title={ "record " (text(id)) } {
            td.time { (time.strftime("%F %T")) " " div.quiet { (text(cluster)) " " } }
            td data-label="Who" { (text(&decision.actor.username)) " " div.quiet { (word(decision.actor.class)) " " }
                @if let Some(user) = argo_user { div { (text(&by_argos_word(user))) " " } }
            }
            td data-label="Decision" {
                span class={ "tag " (word(decision.action)) } { (word(decision.action)) } " " (word(decision.reason)) " "
                @if *reviews > 1 { div.quiet { (reviews) " reviews " } }
                @if let Some(count) = decision.count { div.quiet { (count) " more times " } }
                @if let Some(event) = api_audit.by_record.get(id) { div.quiet { (text(&super::log::api_event_text(event))) " " } }
                @if let Some(sync) = &decision.sync { div.quiet { (text(&super::log::sync_text(sync))) " " } }
                @if let Some(unlock) = &decision.unlock { div.quiet { (text(&unlock.reason)) " " } }
            }
            td data-label="Object" {
                (word(decision.request.operation).to_lowercase()) " " b { (text(&decision.object.reference.to_string())) } " "
                @if let Some(manager) = &decision.manager { span.quiet { (text(&manager_title(manager))) " " } }
                @for change in &decision.changes {
                    @for (sign, value) in sides(change) {
                        @let line = format!("{sign} {}: {} ", text(&change.field_name()), text(&value));
                        @if sign == '-' { del { (line) } } @else { ins { (line) } }
                    }
                }
                @if decision.changes_cut { div.quiet { "and more changes" } }
            }
        }
    }
}
