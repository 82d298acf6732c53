//! `handsoff unlock`

use anstream::{eprint, eprintln};
use anyhow::bail;

use super::Exit;
use super::flags::{Format, PolicyFlag};
use super::unlock_target::TargetFlags;
use crate::api::unlock::{Coverage, Resource, Spec, Unlock};
use crate::cluster::Connector;
use crate::incident::commands::inspection::Inspection;
use crate::incident::commands::target::UnlockTarget;
use crate::incident::commands::{self, manual_pause, opening, waiting};
use crate::incident::sync_evidence::baseline;
use crate::policy::Span;
use crate::text::{Usage, output, printable};

/// Break glass: let yourself edit by hand for a while, with a reason
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff unlock deploy/web -n shop --pause --reason \"INC-123\"
  handsoff unlock namespace/shop --for 1h --reason \"INC-123\"      # everything in it
  handsoff unlock application/shop -n argocd --members --within shop --for 1h --reason \"INC-123\"")]
pub(crate) struct Flags {
    #[command(flatten)]
    target: TargetFlags,
    /// How long, such as 30m or 1h30m
    #[arg(long = "for", default_value = "30m", value_name = "DURATION")]
    duration: Span,
    /// Free text that says why you need the unlock, such as INC-123. It goes into the record of every edit
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// Also keep Argo CD or Flux from undoing your edits, until Git has them
    #[arg(long)]
    pause: bool,
    /// Do not wait for an approval or for the pause
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    policy: PolicyFlag,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

impl Flags {
    fn validate(&self) -> anyhow::Result<()> {
        // "..." is the placeholder in the command that a denial suggests.
        if self.reason.trim().is_empty() || self.reason == "..." {
            bail!(Usage(
                "say why with --reason, such as an incident's number".into()
            ));
        }
        if self.duration.0.subsec_nanos() != 0 {
            bail!(Usage("--for takes whole seconds".into()));
        }
        Ok(())
    }

    fn spec(&self, target: &UnlockTarget, namespace: &str) -> Result<Spec, Usage> {
        let spec = Spec {
            user: target.user.clone(),
            reason: self.reason.clone(),
            duration: self.duration.to_string(),
            pause: self.pause.then_some(true),
            ..Spec::default()
        }
        .covering(target.coverage.clone());
        spec.terms(namespace)
            .map_err(|error| Usage(format!("the unlock is not valid: {error}")))?;
        Ok(spec)
    }

    /// Text for the person. It goes to stderr where stdout holds data.
    fn say(&self, text: &str) -> anyhow::Result<()> {
        if self.output == Format::Text {
            return output::print(text);
        }
        eprint!("{text}");
        Ok(())
    }
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    flags.validate()?;
    let target = flags.target.resolve(connector).await?;
    let cluster = &target.cluster;
    let namespace = target.unlock_namespace();
    let mut spec = flags.spec(&target, namespace)?;

    let mut inspection = Inspection::glance(&target, flags.policy.file()).await?;
    if flags.pause && matches!(target.coverage, Coverage::Object(_)) {
        spec.baseline = inspection
            .object()
            .and_then(|object| Some(baseline(&target.object, object.to_value()?)));
    }
    let (resource, mut created) = opening::create(cluster, namespace, spec).await?;
    if flags.output != Format::Text {
        flags
            .output
            .print(&created.root().to_value(), String::new)?;
    }
    if resource == Resource::Request {
        let request = Unlock::read(created.root());
        flags.say(&commands::text::requested(&request))?;
        if flags.no_wait {
            return Ok(Exit::Success);
        }
        eprintln!("Waiting for the approval. Ctrl-C leaves the request standing.");
        created = waiting::for_approval(cluster, &request).await?;
    }

    let unlock = Unlock::read(created.root());
    let lock_arguments = target.as_arguments();
    if !flags.pause {
        if flags.output == Format::Text {
            let outlook = inspection.outlook().await;
            flags.say(&commands::text::created(
                &unlock,
                &lock_arguments,
                outlook.as_ref(),
            ))?;
        }
        return Ok(Exit::Success);
    }
    flags.say(&commands::text::opened(&unlock))?;
    let paused = match (unlock.wants_pause(), flags.no_wait) {
        (false, _) => {
            Err("handsoff's controller is switched off, or its CRDs are outdated".to_owned())
        }
        (true, true) => {
            Ok("it is being set up; edit once `kubectl get pauses` says Holding".to_owned())
        }
        (true, false) => waiting::for_pause(cluster, &unlock).await?,
    };
    match paused {
        Ok(message) => {
            flags.say(&commands::text::paused(&unlock, &message, &lock_arguments))?;
            Ok(Exit::Success)
        }
        Err(cause) => {
            eprintln!(
                "error: the unlock is open, but your edits may be undone: {}",
                printable(&cause)
            );
            flags.say(&manual_pause::instructions(&mut inspection).await)?;
            Ok(Exit::Finding)
        }
    }
}
