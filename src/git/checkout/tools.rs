//! Runs `git`, `kustomize`, `helm` and `gh`.

use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{anyhow, bail};

use crate::text::shortened;

const MAX_ERROR_BYTES: usize = 600;

#[derive(Debug, thiserror::Error)]
#[error("{0} is needed, and is not on the PATH")]
pub(crate) struct Missing(String);

/// Returns what the program printed.
pub(crate) fn run(program: &str, arguments: &[&str], folder: &Path) -> anyhow::Result<String> {
    Ok(run_with(program, arguments, folder, &[])?.stdout)
}

pub(super) struct Printed {
    pub stdout: String,
    pub stderr: String,
}

pub(super) fn run_with(
    program: &str,
    arguments: &[&str],
    folder: &Path,
    environment: &[(&str, &Path)],
) -> anyhow::Result<Printed> {
    let mut command = Command::new(program);
    command
        .envs(environment.iter().copied())
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null());
    // Helm would hand a URL of another scheme to a plugin. kustomize runs none unless it is told to.
    command.env("HELM_PLUGINS", "/nonexistent");
    // URLs come from the cluster and from the repository. Git's `ext::` would run a command.
    command.env(
        "GIT_ALLOW_PROTOCOL",
        if program == "git" {
            "file:git:http:https:ssh"
        } else {
            "git:http:https:ssh"
        },
    );
    let output = command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Missing(program.into()).into(),
        _ => anyhow!("{program} could not be started: {error}"),
    })?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let mut lines = said
            .lines()
            .filter(|line| !line.starts_with("# Warning") && !line.is_empty());
        let cause = lines
            .clone()
            .find(|line| {
                ["Error", "fatal", " ! ["]
                    .iter()
                    .any(|start| line.starts_with(start))
            })
            .or(lines.next_back());
        bail!(
            "{program} failed: {}",
            shortened(cause.unwrap_or_default(), MAX_ERROR_BYTES)
        );
    }
    Ok(Printed {
        stderr: said.into(),
        stdout: String::from_utf8(output.stdout)?,
    })
}
