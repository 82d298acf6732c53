//! `handsoff unlock`

use anstream::eprintln;
use anyhow::bail;
use serde_json::{Value, json};

use super::Exit;
use super::flags::{Format, PolicyFlag};
use super::unlock_target::TargetFlags;
use crate::api::pause::Phase;
use crate::api::unlock::{Coverage, Resource, Spec, Unlock, approve_command};
use crate::cluster::Connector;
use crate::incident::commands::inspection::Inspection;
use crate::incident::commands::target::UnlockTarget;
use crate::incident::commands::{data, manual_pause, opening, text, waiting};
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
    let (resource, created) = opening::create(cluster, namespace, spec).await?;
    let mut unlock = Unlock::read(created.root());
    let mut printed = created.root().to_value().unwrap_or_default();
    if resource == Resource::Request {
        // A script needs the request's name before anybody can approve it.
        printed["approveCommand"] = approve_command(namespace, &unlock.reference.name).into();
        flags
            .output
            .print(&std::mem::take(&mut printed), String::new)?;
        flags.output.say(&text::requested(&unlock))?;
        if flags.no_wait {
            return Ok(Exit::Success);
        }
        eprintln!("Waiting for the approval. Ctrl-C leaves the request standing.");
        unlock = waiting::for_approval(cluster, &unlock).await?;
    }
    let mut result = json!({});
    let exit = if flags.pause {
        flags.output.say(&text::opened(&unlock))?;
        await_pause(&flags, &unlock, &mut inspection, &mut result).await
    } else {
        if flags.output == Format::Text {
            output::print(&text::created(
                &unlock,
                &target.as_arguments(),
                inspection.outlook().await.as_ref(),
            ))?;
        }
        Ok(Exit::Success)
    };
    if !printed.is_null() {
        json_patch::merge(&mut printed, &result);
        flags.output.print(&printed, String::new)?;
    }
    exit
}

/// Adds what became of the pause to `result`.
async fn await_pause(
    flags: &Flags,
    unlock: &Unlock,
    inspection: &mut Inspection<'_>,
    result: &mut Value,
) -> anyhow::Result<Exit> {
    let target = inspection.target;
    let fail = |cause: &str| {
        eprintln!(
            "error: the unlock is open, but your edits may be undone: {}",
            printable(cause)
        );
    };
    let succeed = |message: &str| {
        flags
            .output
            .say(&text::paused(unlock, message, &target.as_arguments()))
            .map(|()| Exit::Success)
    };
    if !unlock.wants_pause() {
        fail("handsoff's controller is switched off, or its CRDs are outdated");
    } else if flags.no_wait {
        return succeed("it is being set up; edit once `kubectl get pauses` says Holding");
    } else if let Some(pause) = waiting::for_pause(&target.cluster, unlock).await? {
        result["pause"] = data::pause(&pause);
        let status = &pause.status;
        if status.phase == Phase::Holding {
            return succeed(&status.message);
        }
        fail(if status.message.is_empty() {
            "the controller has not paused the manager"
        } else {
            &status.message
        });
        if status.phase == Phase::Refused && !status.frozen.is_empty() {
            let namespace = &unlock.reference.namespace;
            let request = opening::submit(
                &target.cluster,
                Resource::Request,
                namespace,
                (*unlock.spec).clone(),
            )
            .await?;
            let request = Unlock::read(request.root());
            result["approveCommand"] = approve_command(namespace, &request.reference.name).into();
            return flags
                .output
                .say(&text::requested_pause(&request))
                .map(|()| Exit::Finding);
        }
    } else {
        fail("handsoff's controller does not answer; see `handsoff status`");
    }
    flags
        .output
        .say(&manual_pause::instructions(inspection).await)?;
    Ok(Exit::Finding)
}
