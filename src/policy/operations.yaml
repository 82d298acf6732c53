# The built-in operations: run-time writes that are not edits of what Git declares.
#
# A trigger, a token, or a pause of a rollout or of an operator belongs here. A lasting change of desired state does
# not, even if a tool calls it a pause: scaling, hibernating a database, suspending a schedule.
#
# `kinds` and `paths` are written as in the policy's `operations`. `what` is for the manual, whose table is generated
# from this file by `UPDATE=1 cargo test project`.

# Kubernetes, and dashboards

- what: Restart a workload, from kubectl, a dashboard or an operator
  paths:
    - /spec/template/metadata/annotations/*restartedAt
    - /spec/template/metadata/annotations/*restarted-at
    - /spec/template/metadata/annotations/cattle.io~1timestamp
    - /spec/template/metadata/annotations/reloader.stakater.com~1last-reloaded-from
    - /spec/template/metadata/annotations/client.knative.dev~1updateTimestamp
- what: Ask an operator to restart, reload or reconcile a custom resource
  kinds: ["*.*/*"]
  paths:
    - /metadata/annotations/*restartedAt
    - /metadata/annotations/*restarted-at
    - /metadata/annotations/*reloadedAt
    - /metadata/annotations/*requestedAt
    - /metadata/annotations/*requested-at
- what: Pause, resume or promote a rollout
  kinds: [apps/Deployment, apps.openshift.io/DeploymentConfig, argoproj.io/Rollout, machineconfiguration.openshift.io/MachineConfigPool]
  paths: [/spec/paused, /metadata/annotations/deployment.reloader.stakater.com~1paused-at]
- what: Suspend or resume one run of a Job
  kinds: [batch/Job]
  paths: [/spec/suspend]
- what: Cordon or drain a Node, or keep an autoscaler from removing it
  kinds: [core/Node]
  paths:
    - /spec/unschedulable
    - /metadata/annotations/karpenter.sh~1do-not-disrupt
    - /metadata/annotations/cluster-autoscaler.kubernetes.io~1scale-down-disabled
- what: Debug a Pod that has an owner
  kinds: [core/Pod]
  paths: ["select(.metadata.ownerReferences) | .spec.ephemeralContainers"]
- what: Take finalizers off an object that is being deleted
  paths: ["select(.metadata.deletionTimestamp) | .metadata.finalizers"]
- what: Finish deleting a Namespace
  kinds: [core/Namespace]
  paths: ["select(.metadata.deletionTimestamp) | .spec.finalizers"]
- what: Free a released volume for a new claim
  kinds: [core/PersistentVolume]
  paths: [/spec/claimRef/uid, /spec/claimRef/resourceVersion, 'select(.status.phase == "Released") | .spec.claimRef']
- what: Rewrite a Secret so that it is encrypted with a new key
  kinds: [core/Secret]
  paths:
    - /metadata/annotations/*kms-encryption-timestamp
    - /metadata/labels/credentials.gardener.cloud~1key-name

# Argo

- what: Sync or roll back an Application, or confirm a deletion
  kinds: [argoproj.io/Application]
  paths: [/operation, /metadata/annotations/argocd.argoproj.io~1deletion-approved]
- what: Refresh or hydrate
  kinds: [argoproj.io/Application, argoproj.io/ApplicationSet]
  paths:
    - /metadata/annotations/argocd.argoproj.io~1refresh*
    - /metadata/annotations/argocd.argoproj.io~1hydrate*
    - /metadata/annotations/argocd.argoproj.io~1application-set-refresh
- what: Invalidate Argo CD's cache of a cluster
  kinds: [core/Secret]
  paths: [/metadata/annotations/argocd.argoproj.io~1refresh]
- what: Create or revoke a project role's token
  kinds: [argoproj.io/AppProject]
  paths: [/spec/roles/*/jwtTokens]
- what: Restart a Rollout
  kinds: [argoproj.io/Rollout]
  paths: [/spec/restartAt]
- what: Terminate an analysis
  kinds: [argoproj.io/AnalysisRun, argoproj.io/Experiment]
  paths: [/spec/terminate]
- what: Suspend, resume or stop one run of a Workflow
  kinds: [argoproj.io/Workflow]
  paths:
    - /spec/suspend
    - /spec/shutdown
    - /metadata/labels/workflows.argoproj.io~1action
    - /metadata/labels/workflows.argoproj.io~1actor*
- what: Refresh, verify again or abort in Kargo
  kinds: [kargo.akuity.io/*]
  paths:
    - /metadata/annotations/kargo.akuity.io~1refresh
    - /metadata/annotations/kargo.akuity.io~1reverify
    - /metadata/annotations/kargo.akuity.io~1abort

# Flux

- what: Reconcile, suspend or resume, from the Flux CLI, the Flux Operator or Weave GitOps
  kinds: ["*.fluxcd.io/*", fluxcd.controlplane.io/*]
  paths:
    - /spec/suspend
    - /metadata/annotations/reconcile.fluxcd.io~1*
    - /metadata/annotations/fluxcd.controlplane.io~1suspendedBy
    - /metadata/annotations/metadata.weave.works~1suspended-*
- what: Suspend or resume one of the Flux Operator's kinds, or an ArtifactGenerator
  kinds: [fluxcd.controlplane.io/*, source.extensions.fluxcd.io/*]
  paths:
    - /metadata/annotations/fluxcd.controlplane.io~1reconcile
    - /metadata/annotations/source.extensions.fluxcd.io~1reconcile
- what: Release a Terraform state lock once
  kinds: [infra.contrib.fluxcd.io/Terraform]
  paths: ['.spec.tfstate | select(.forceUnlock != "auto") | .forceUnlock, .lockIdentifier']
- what: Suspend or resume a Flagger canary
  kinds: [flagger.app/Canary]
  paths: [/spec/suspend]

# Secrets

- what: Sync an external secret now
  kinds: [external-secrets.io/*, secrets.hashicorp.com/*]
  paths:
    - /metadata/annotations/force-sync
    - /metadata/annotations/external-secrets.io~1force-sync
    - /metadata/annotations/vso.hashicorp.com~1resync

# Databases and queues

- what: Fence or pause a CloudNativePG cluster, or open a node maintenance window
  kinds: [postgresql.cnpg.io/Cluster]
  paths:
    - /metadata/annotations/cnpg.io~1fencedInstances
    - /metadata/annotations/cnpg.io~1reconciliationLoop
    - /spec/nodeMaintenanceWindow
- what: Back up, restore, switch over or pause a Crunchy cluster
  kinds: [postgres-operator.crunchydata.com/PostgresCluster]
  paths:
    - /metadata/annotations/postgres-operator.crunchydata.com~1pgbackrest-backup
    - /metadata/annotations/postgres-operator.crunchydata.com~1pgbackrest-restore
    - /metadata/annotations/postgres-operator.crunchydata.com~1trigger-switchover
    - /spec/paused
- what: Resync Percona's backups
  kinds: ["*.percona.com/*"]
  paths: [/metadata/annotations/percona.com~1resync-pbm]
- what: Restart, rebalance, renew or pause in Strimzi
  kinds: ["*.strimzi.io/*", core/Secret]
  paths:
    - /metadata/annotations/strimzi.io~1restart*
    - /metadata/annotations/strimzi.io~1manual-rolling-update
    - /metadata/annotations/strimzi.io~1rebalance
    - /metadata/annotations/strimzi.io~1connector-offsets
    - /metadata/annotations/strimzi.io~1mirrormaker-connector
    - /metadata/annotations/strimzi.io~1force-renew
    - /metadata/annotations/strimzi.io~1force-replace
    - /metadata/annotations/strimzi.io~1pause-reconciliation
- what: Pause the RabbitMQ operator
  kinds: [rabbitmq.com/RabbitmqCluster]
  paths: [/metadata/labels/rabbitmq.com~1pauseReconciliation]
- what: Restart or pause in Elastic's operator
  kinds: ["*.k8s.elastic.co/*"]
  paths:
    - /metadata/annotations/eck.k8s.elastic.co~1restart-*
    - /metadata/annotations/eck.k8s.elastic.co~1pause-orchestration
    - /metadata/annotations/eck.k8s.elastic.co~1managed
- what: Pause the MariaDB or Grafana operator
  kinds: [k8s.mariadb.com/MariaDB, k8s.mariadb.com/MaxScale, grafana.integreatly.org/*]
  paths: [/spec/suspend]
- what: Force a promotion in Numaflow, or pause a pipeline
  kinds: ["*.numaproj.io/*"]
  paths:
    - /metadata/labels/numaplane.numaproj.io~1force-promote
    - /metadata/annotations/numaflow.numaproj.io~1resume-strategy
    - /spec/lifecycle/desiredPhase
    - /spec/*/spec/lifecycle/desiredPhase
    - /spec/strategy/pauseResume/fastResume

# Infrastructure

- what: Pause a Crossplane resource, or let it retry a create
  kinds: ["*.*/*"]
  paths:
    - /metadata/annotations/crossplane.io~1paused
    - /metadata/annotations/crossplane.io~1external-create-pending
- what: Restart, pause or remediate in Cluster API
  kinds: ["*cluster.x-k8s.io/*"]
  paths:
    - /spec/paused
    - /spec/rolloutAfter
    - /spec/rollout/after
    - /metadata/annotations/cluster.x-k8s.io~1paused
    - /metadata/annotations/cluster.x-k8s.io~1remediate-machine
    - /metadata/annotations/cluster.x-k8s.io~1delete-machine
- what: Reboot, inspect or pause a Metal3 host
  kinds: [metal3.io/BareMetalHost]
  paths:
    - /metadata/annotations/reboot.metal3.io*
    - /metadata/annotations/inspect.metal3.io
    - /metadata/annotations/baremetalhost.metal3.io~1paused
- what: Force an update or pause in Rancher Fleet
  kinds: [fleet.cattle.io/*]
  paths: [/spec/forceSyncGeneration, /spec/redeployAgentGeneration, /spec/paused]
- what: Take a snapshot or rotate keys in a Rancher cluster
  kinds: [provisioning.cattle.io/Cluster]
  paths: [/spec/rkeConfig/etcdSnapshotCreate, /spec/rkeConfig/rotateCertificates, /spec/rkeConfig/rotateEncryptionKeys]
- what: Pause or resume KEDA's autoscaling
  kinds: [keda.sh/*]
  paths: [/metadata/annotations/autoscaling.keda.sh~1paused, /metadata/annotations/autoscaling.keda.sh~1paused-scale-*]
- what: Pause an OpenKruise rollout
  kinds: ["*.kruise.io/*"]
  paths: [/spec/updateStrategy/paused, /spec/strategy/paused]
- what: Pause the Prometheus operator
  kinds: [monitoring.coreos.com/*]
  paths: [/spec/paused]
- what: Cancel one run in Tekton
  kinds: [tekton.dev/PipelineRun, tekton.dev/TaskRun]
  paths: [/spec/status]
- what: Trigger one replication in VolSync, or unlock its repository
  kinds: [volsync.backube/*]
  paths: [/spec/trigger/manual, /spec/restic/unlock]
- what: Restart a Flink job, or take a savepoint or a checkpoint
  kinds: [flink.apache.org/*]
  paths: [/spec/restartNonce, /spec/job/savepointTriggerNonce, /spec/job/checkpointTriggerNonce]
- what: Cordon or drain a Longhorn node, or sync a backup target
  kinds: [longhorn.io/*]
  paths: [/spec/allowScheduling, /spec/evictionRequested, /spec/syncRequestedAt]
