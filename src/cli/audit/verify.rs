//! `handsoff audit verify`

use super::keys::KeyFlags;
use super::selection::{PeriodFlags, SourceFlags};
use crate::audit::input::Input;
use crate::audit::record::parse;
use crate::audit::verify::{self, IntegrityVerdict};
use crate::cli::Exit;
use crate::cli::flags::Format;
use crate::cluster::Connector;
use crate::text::output;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    period: PeriodFlags,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let mut verifier = flags.keys.verifier()?;
    let mut input = Input::open_to_verify(
        &flags.sources.into(),
        flags.period.period()?,
        &mut verifier,
        connector,
    )?;
    input.read_all(&mut |record| {
        verifier.add(parse::untyped(record));
        Ok(())
    })?;

    let integrity = input.finish_verifying(verifier)?;
    flags
        .output
        .print(&integrity, || verify::text::integrity(&integrity))?;
    let is_unproven = integrity.is_covered == Some(false) && !flags.keys.allow_unsigned;
    if is_unproven && integrity.verdict != IntegrityVerdict::Tampered {
        output::warn(
            "signatures do not cover the period; narrow it with --since and --until, or accept that with --allow-unsigned",
        );
    }
    Ok(
        if is_unproven || integrity.verdict == IntegrityVerdict::Tampered {
            Exit::Finding
        } else {
            Exit::Success
        },
    )
}
