//! Reads the journals of an installation's replicas, through the API server.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use anstream::eprintln;
use anyhow::{Context, bail};
use hyper::body::Bytes;

use crate::audit::journal::port::{PORT_ANNOTATION, Sizes};
use crate::audit::journal::segment::Segment;
use crate::audit::record::signing::PublicKey;
use crate::cluster::installation::{DEFAULT_NAMESPACE, installed_namespace};
use crate::cluster::{ApiError, Cluster, Connector, PodPort, Query, built_in};
use crate::k8s::api_resources::Scope;
use crate::k8s::json::{Document, Node};
use crate::text::printable;

pub(super) struct Installation {
    runtime: tokio::runtime::Handle,
    cluster: Cluster,
    namespace: String,
    /// How far each segment has been read. Stream ids are unique, so the names of all replicas' segments are too.
    offsets: HashMap<Segment, u64>,
    /// The Pods that were left out, and have been warned about.
    pub left_out: HashSet<String>,
    /// Whether a segment was removed before it could be read.
    pub was_segment_removed: bool,
}

/// What is still to be read from one replica.
struct UnreadSegments<'a> {
    replica: &'a PodPort,
    segments: VecDeque<Segment>,
    /// Lines that have been fetched, each with its record's time.
    lines: VecDeque<(String, String)>,
}

impl Installation {
    pub(super) fn find(namespace: Option<&str>, connector: &Connector) -> anyhow::Result<Self> {
        let runtime = connector.runtime.clone();
        let cluster = runtime
            .block_on(connector.connect())
            .context("no SOURCE was given, so the installation in the current context is read")?;
        let namespace = namespace
            .map(str::to_owned)
            .or_else(|| runtime.block_on(installed_namespace(&cluster)))
            .unwrap_or_else(|| DEFAULT_NAMESPACE.into());
        Ok(Self {
            runtime,
            cluster,
            namespace,
            offsets: HashMap::new(),
            left_out: HashSet::new(),
            was_segment_removed: false,
        })
    }

    pub(super) fn public_keys(&mut self) -> anyhow::Result<Vec<PublicKey>> {
        let mut keys = Vec::new();
        for replica in self.replicas()? {
            let pem = self.get(&replica, "/keys")?.unwrap_or_default();
            keys.extend(PublicKey::parse_all(&String::from_utf8_lossy(&pem)).unwrap_or_default());
        }
        Ok(keys)
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.offsets.keys()
    }

    /// Reads what is new since the last call. The checkpoints come first, and the journals are then listed again, so
    /// that every record which a checkpoint names is there.
    pub(super) fn read(
        &mut self,
        on_line: &mut dyn FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let replicas = self.replicas()?;
        for are_checkpoints in [true, false] {
            let mut backlogs = Vec::new();
            for replica in &replicas {
                let mut segments = self.unread_segments(replica)?;
                segments.retain(|segment| segment.is_sidecars() == are_checkpoints);
                backlogs.push(UnreadSegments {
                    replica,
                    segments,
                    lines: VecDeque::new(),
                });
            }
            while let Some(line) = self.earliest_line(&mut backlogs)? {
                on_line(&line)?;
            }
        }
        Ok(())
    }

    fn replicas(&mut self) -> anyhow::Result<Vec<PodPort>> {
        let query = Query {
            namespace: &self.namespace,
            labels: Some("app.kubernetes.io/name=handsoff"),
            ..Query::default()
        };
        let mut pods = BTreeMap::new();
        let add = |pod: Node<'_>| {
            let mut containers = pod.at("spec.containers").items();
            if containers.any(|container| container.get("name").text() == "webhook") {
                pods.insert(pod.at("metadata.name").to_text(), journal_port(pod));
            }
        };
        let api = built_in("", "Pod", Scope::Namespaced);
        self.runtime
            .block_on(self.cluster.list(&api, query, add))
            .map_err(|error| self.explain(error))?;
        let mut replicas = Vec::new();
        for (pod, port) in pods {
            match port {
                Ok(port) => replicas.push(PodPort {
                    namespace: self.namespace.clone(),
                    pod,
                    port,
                }),
                Err(cause) if self.left_out.insert(pod.clone()) => {
                    eprintln!(
                        "warning: the records of {} are left out, because {cause}",
                        printable(&pod)
                    );
                }
                Err(_) => {}
            }
        }
        if replicas.is_empty() {
            bail!(
                "no replica of handsoff can be read in the namespace {}; name another with --installation, or give a SOURCE",
                self.namespace
            );
        }
        Ok(replicas)
    }

    fn explain(&self, error: ApiError) -> anyhow::Error {
        let is_forbidden = matches!(error, ApiError::Forbidden(_));
        let error = anyhow::Error::from(error);
        if is_forbidden {
            return error.context(format!(
                "reading the journals needs the Role handsoff-audit-reader in the namespace {}",
                self.namespace
            ));
        }
        error
    }

    fn get(&self, replica: &PodPort, path: &str) -> anyhow::Result<Option<Bytes>> {
        self.runtime
            .block_on(self.cluster.get_from_pod(replica, path))
            .map_err(|error| self.explain(error))
            .with_context(|| format!("Pod {}", replica.pod))
    }

    fn unread_segments(&self, replica: &PodPort) -> anyhow::Result<VecDeque<Segment>> {
        let listing = self.get(replica, "/segments")?.unwrap_or_default();
        let sizes: Sizes = serde_json::from_slice(&listing)
            .with_context(|| format!("Pod {} serves no journal", replica.pod))?;
        let unread = sizes.into_iter().filter_map(|(name, size)| {
            let segment = Segment::named(name.as_ref())?;
            let offset = self.offsets.get(&segment).copied().unwrap_or(0);
            (offset < size).then_some(Segment { size, ..segment })
        });
        Ok(unread.collect())
    }

    /// Merges the replicas' records by time.
    fn earliest_line(
        &mut self,
        backlogs: &mut [UnreadSegments<'_>],
    ) -> anyhow::Result<Option<String>> {
        for backlog in &mut *backlogs {
            while backlog.lines.is_empty() && !backlog.segments.is_empty() {
                self.fetch_part(backlog)?;
            }
        }
        let waiting = backlogs
            .iter_mut()
            .filter(|backlog| !backlog.lines.is_empty());
        let earliest = waiting.min_by(|left, right| left.lines[0].0.cmp(&right.lines[0].0));
        Ok(earliest
            .and_then(|backlog| backlog.lines.pop_front())
            .map(|(_, line)| line))
    }

    fn fetch_part(&mut self, backlog: &mut UnreadSegments<'_>) -> anyhow::Result<()> {
        let Some(segment) = backlog.segments.pop_front() else {
            return Ok(());
        };
        let key = Segment {
            size: 0,
            ..segment.clone()
        };
        let offset = self.offsets.get(&key).copied().unwrap_or(0);
        let Some(part) = self.get(
            backlog.replica,
            &format!("/segments/{}/{offset}", segment.name()),
        )?
        else {
            self.was_segment_removed = true;
            return Ok(());
        };
        for line in String::from_utf8_lossy(&part).lines() {
            let time = Document::parse(line)
                .unwrap_or_default()
                .root()
                .get("time")
                .to_text();
            backlog.lines.push_back((time, line.into()));
        }
        let end = offset + part.len() as u64;
        self.offsets.insert(key, end);
        if !part.is_empty() && end < segment.size {
            backlog.segments.push_front(segment);
        }
        Ok(())
    }
}

fn journal_port(pod: Node<'_>) -> Result<u16, &'static str> {
    let port = pod.at("metadata.annotations").get(PORT_ANNOTATION).text();
    let port = port
        .parse()
        .map_err(|_| "its version serves no journal; use `kubectl logs -c audit`")?;
    if pod.at("metadata.deletionTimestamp").is_present() {
        return Err("it is shutting down");
    }
    let mut containers = pod.at("status.containerStatuses").items();
    if !containers.any(|container| {
        container.get("name").text() == "webhook" && container.at("state.running").is_present()
    }) {
        return Err("it is not running");
    }
    Ok(port)
}
