//! Git repositories in the sandbox.

use std::process::Command;

use axum::routing::{get, post};

use super::sandbox::{Process, Sandbox, free_port, pipe, run, until};
use super::server::Server;

/// Writes the files into the checkout at `folder`, and commits everything that differs. Returns the revision.
pub fn commit(sandbox: &Sandbox, folder: &str, files: &[(&str, &str)]) -> String {
    for (name, content) in files {
        sandbox.write(&format!("{folder}/{name}"), content);
    }
    let script = format!(
        "cd {folder} && git add -A \
         && git -c user.name=dev -c user.email=dev@example.com commit -q --allow-empty -m change \
         && git rev-parse HEAD"
    );
    run(&mut sandbox.shell(&script), "").ok().trim().into()
}

/// Makes a repository at `folder`, and serves it under that name, read-only, with Git's smart HTTP protocol.
pub fn serve(sandbox: &Sandbox, folder: &str) -> Server {
    let script = format!("git init -q -b main {folder} && command -v git");
    let git = run(&mut sandbox.shell(&script), "").ok().trim().to_owned();
    commit(sandbox, folder, &[("README", "")]);
    let path = sandbox.path(folder);
    let upload_pack = move |flags: &[&str], request: &str| {
        let mut command = Command::new(&git);
        command.env_clear().args(["upload-pack", "--stateless-rpc"]);
        pipe(command.args(flags).arg(&path), request.as_bytes()).stdout
    };
    let advertise = upload_pack.clone();
    let references = async move || {
        let service = b"001e# service=git-upload-pack\n0000";
        (
            [(
                "content-type",
                "application/x-git-upload-pack-advertisement",
            )],
            [service, &advertise(&["--advertise-refs"], "")[..]].concat(),
        )
    };
    let pack = async move |request: String| {
        (
            [("content-type", "application/x-git-upload-pack-result")],
            upload_pack(&[], &request),
        )
    };
    let router = axum::Router::new()
        .route(&format!("/{folder}/info/refs"), get(references))
        .route(&format!("/{folder}/git-upload-pack"), post(pack));
    Server::start(router, None)
}

/// Notes the last push's branch and options in `.git`. With a file `is-github` there, it answers as GitHub does.
const POST_RECEIVE: &str = r#"#!/bin/bash
read -r _ _ branch && echo "$branch" > pushed
for ((at = 0; at < GIT_PUSH_OPTION_COUNT; at++)); do printenv "GIT_PUSH_OPTION_$at"; done > options
[ ! -e is-github ] || echo "https://github.example.com/pull/new/branch"
"#;

/// Serves the repository at `folder` with Git's own server, which also takes pushes. Returns that, and the URL.
pub fn serve_for_pushes(sandbox: &Sandbox, folder: &str) -> (Process, String) {
    sandbox.write(&format!("{folder}/.git/hooks/post-receive"), POST_RECEIVE);
    let script = format!(
        "cd {folder} && chmod +x .git/hooks/post-receive && git config receive.advertisePushOptions true"
    );
    run(&mut sandbox.shell(&script), "").ok();
    let port = free_port();
    let line = format!(
        "$(git --exec-path)/git-daemon --listen=127.0.0.1 --port={port} --export-all --enable=receive-pack --base-path=$PWD"
    );
    let server = sandbox.spawn("git-daemon", &mut sandbox.shell(&format!("exec {line}")));
    until("Git's server listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
    (server, format!("git://127.0.0.1:{port}/{folder}"))
}
