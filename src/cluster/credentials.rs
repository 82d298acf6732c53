//! The credentials that kubectl takes, and the client library on its own does not.

use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use rustls::crypto::{CryptoProvider, KeyProvider, aws_lc_rs};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

use super::ApiError;

/// A token file is read again after this long, as kubectl's library does.
const TOKEN_FILE_LIFETIME: SignedDuration = SignedDuration::from_mins(1);
/// A plugin's credential is renewed this long before it ends.
const RENEWAL_MARGIN: SignedDuration = SignedDuration::from_secs(10);

#[derive(Deserialize)]
struct PluginOutput {
    status: PluginCredential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PluginCredential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Puts the credential itself in the place of a plugin, which the library would run three times, or of a token file,
/// whose line end it would send. Returns when that must be done again.
pub(super) fn resolve(user: &mut AuthInfo) -> Result<Option<Timestamp>, ApiError> {
    // Tools that write kubeconfigs leave empty fields, which kubectl takes for absent ones.
    user.token.take_if(|token| token.expose_secret().is_empty());
    user.password
        .take_if(|password| password.expose_secret().is_empty());
    user.token_file.take_if(|path| path.is_empty());
    if user.auth_provider.is_some() || user.token.is_some() || user.password.is_some() {
        return Ok(None);
    }
    if let Some(path) = &user.token_file {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        if text == text.trim() {
            return Ok(None);
        }
        user.token = Some(text.trim().into());
        return Ok(Some(Timestamp::now() + TOKEN_FILE_LIFETIME));
    }
    let Some(plugin) = user.exec.take() else {
        return Ok(None);
    };
    let credential = run(&plugin).map_err(|cause| {
        let program = plugin.command.as_deref().unwrap_or_default();
        ApiError::Configuration(format!("the credential plugin {program} {cause}"))
    })?;
    user.token = credential.token.map(Into::into);
    if let (Some(certificate), Some(key)) = (
        credential.client_certificate_data,
        credential.client_key_data,
    ) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(credential
        .expiration_timestamp
        .and_then(|end| end.checked_sub(RENEWAL_MARGIN).ok()))
}

/// The error never quotes the plugin's output, which may be a credential.
fn run(plugin: &ExecConfig) -> Result<PluginCredential, String> {
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never)
        && std::io::IsTerminal::is_terminal(&std::io::stdin());
    let cluster = plugin
        .cluster
        .as_ref()
        .filter(|_| plugin.provide_cluster_info);
    let request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": is_interactive, "cluster": cluster},
    });
    let variables = plugin.env.iter().flatten();
    let output = Command::new(plugin.command.as_deref().unwrap_or_default())
        .args(plugin.args.iter().flatten())
        .envs(
            variables.filter_map(|variable| Some((variable.get("name")?, variable.get("value")?))),
        )
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("could not be started: {error}"))?;
    if !output.status.success() {
        return Err(format!("failed with {}", output.status));
    }
    serde_saphyr::from_slice::<PluginOutput>(&output.stdout)
        .map(|output| output.status)
        .map_err(|_| "printed no ExecCredential".into())
}

/// Makes the client send its certificate unread. rustls would parse it to compare it with the key, and cannot parse
/// X.509 v1, which `openssl x509 -req` often makes and the API server accepts.
pub(crate) fn install_crypto_provider() {
    let provider = CryptoProvider {
        key_provider: &UncomparedKeys,
        ..aws_lc_rs::default_provider()
    };
    let _ = provider.install_default();
}

#[derive(Debug)]
struct UncomparedKeys;

impl KeyProvider for UncomparedKeys {
    fn load_private_key(
        &self,
        der: PrivateKeyDer<'static>,
    ) -> Result<Arc<dyn SigningKey>, rustls::Error> {
        Ok(Arc::new(UncomparedKey(
            aws_lc_rs::sign::any_supported_type(&der)?,
        )))
    }
}

/// It does not tell its public key, so rustls has nothing to compare.
#[derive(Debug)]
struct UncomparedKey(Arc<dyn SigningKey>);

impl SigningKey for UncomparedKey {
    fn choose_scheme(&self, offered: &[rustls::SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> rustls::SignatureAlgorithm {
        self.0.algorithm()
    }
}
