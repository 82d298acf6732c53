//! The report's chart of decisions over time. Periods in which edits may have gone unrecorded are shaded.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use crate::audit::review::timeline::Timeline;
use crate::audit::verify::{self, Finding, FindingKind, Integrity};
use crate::policy::Span;

/// A minimum keeps a single write from being drawn as one wide block.
const MIN_BARS: i64 = 8;
/// Horizontal positions are in hundredths of a percent of the chart's width.
const FULL_WIDTH: i64 = 10_000;

struct Axis {
    /// Counted from the epoch.
    first_bar: i64,
    bars: i64,
    bar_seconds: i64,
}

impl Axis {
    fn label(&self, index: i64) -> String {
        let time =
            Timestamp::from_second((self.first_bar + index) * self.bar_seconds).unwrap_or_default();
        let format = match self.bar_seconds {
            ..60 => "%F %T",
            60..86_400 => "%F %R",
            _ => "%F",
        };
        time.strftime(format).to_string()
    }

    fn position(&self, time: Timestamp) -> i64 {
        let seconds = time.as_second() - self.first_bar * self.bar_seconds;
        (seconds * FULL_WIDTH / (self.bars * self.bar_seconds)).clamp(0, FULL_WIDTH)
    }
}

pub(crate) fn draw(timeline: &Timeline, integrity: &Integrity) -> Markup {
    let Some((first_bar, last_bar)) = timeline.extent() else {
        return html! { p.quiet { "No decisions." } };
    };
    let axis = Axis {
        first_bar,
        bars: (last_bar - first_bar + 1).max(MIN_BARS),
        bar_seconds: timeline.bar_seconds,
    };
    let tallest = timeline
        .bars
        .values()
        .map(|bar| bar.total())
        .fold(1, u64::max);
    html! {
        p.legend {
            @for (class, meaning) in [("deny", "denied"), ("warn", "warned"), ("audit", "only recorded"), ("hole", "may have missed edits")] {
                span { i class=(class) {} (meaning) }
            }
            span.quiet { "One bar is " (Span(SignedDuration::from_secs(axis.bar_seconds))) "; the tallest is " (tallest) "." }
        }
        div.chart role="img" aria-label="Decisions over time" {
            @for hole in integrity.findings.iter().filter_map(|finding| hole(finding, &axis)) { (hole) }
            @for index in 0..axis.bars {
                @let bar = timeline.bars.get(&(first_bar + index)).copied().unwrap_or_default();
                div title={ (axis.label(index)) ": " (bar.denied) " denied, " (bar.warned) " warned, " (bar.audited) " recorded" } {
                    @for (class, writes) in [("audit", bar.audited), ("warn", bar.warned), ("deny", bar.denied)] {
                        @if writes > 0 { i class=(class) style={ "height:" (writes * 100 / tallest) "%" } {} }
                    }
                }
            }
        }
        p.axis.quiet { span { (axis.label(0)) } span { (axis.label(axis.bars)) } }
    }
}

/// Shades the period of a finding, if edits may have gone unrecorded in it and it overlaps the chart.
fn hole(finding: &Finding, axis: &Axis) -> Option<Markup> {
    if !matches!(
        finding.sort,
        FindingKind::Gap | FindingKind::Blind | FindingKind::Silent
    ) {
        return None;
    }
    let left = axis.position(finding.from?);
    let right = axis.position(finding.to?);
    if right == 0 || left == FULL_WIDTH {
        return None;
    }
    Some(html! {
        i.hole style={ "left:" (percent(left)) ";width:" (percent((right - left).max(0))) }
            title={ (verify::text::when(finding)) ": " (finding.message) } {}
    })
}

fn percent(hundredths: i64) -> String {
    format!("{}.{:02}%", hundredths / 100, hundredths % 100)
}
