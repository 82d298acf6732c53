//! `handsoff audit keygen`

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anstream::eprintln;
use anyhow::Context;

use crate::audit::record::seal::KeyRing;
use crate::audit::record::signing::SigningKey;

/// Make a key for signing checkpoints, or for sealing values
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  handsoff audit keygen --out audit.key\n  handsoff audit keygen --seal --out seal.keys"
)]
pub(crate) struct Flags {
    /// Where to write it. A signing key's public half goes to FILE.pub
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Make a key for --seal-keys instead of a signing key
    #[arg(long)]
    seal: bool,
}

/// Never overwrites a file, because old records cannot be checked or opened without the old key.
fn create(path: &Path, mode: u32, content: &str) -> anyhow::Result<()> {
    let file = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes()))
        .with_context(|| path.display().to_string())?;
    eprintln!("wrote {}", path.display());
    Ok(())
}

pub(crate) fn run(flags: &Flags) -> anyhow::Result<()> {
    if flags.seal {
        let key = KeyRing::generate_key().context("a key could not be generated")?;
        return create(&flags.out, 0o600, &key);
    }
    let private_pem = SigningKey::generate_pem()?;
    let public_path = flags.out.with_added_extension("pub");
    // Check this first, so that a private key is not left behind without its public half.
    anyhow::ensure!(
        !public_path.exists(),
        "{}: File exists",
        public_path.display()
    );
    create(&flags.out, 0o600, &private_pem)?;
    let public_pem = SigningKey::parse(&private_pem)?.public().to_pem();
    create(&public_path, 0o644, &public_pem)
}
