# The content of handsoff's policy file, passed on unchanged. See docs/policy.md.
policy:
  mode: warn

# Secrets that hold kubeconfigs for management clusters (hubs). Each is mounted as hubs/HUB/kubeconfig, relative to the
# policy file. See docs/install.md.
# - {hub: mgmt, secretName: mgmt-reader, key: kubeconfig}
hubSecrets: []

replicaCount: 2
nameOverride: ""
fullnameOverride: ""

image:
  repository: handsoff
  # If the tag is empty, the chart's appVersion is used. If a digest is set, it is used instead of the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
logLevel: info
# More environment variables for all containers, such as HTTPS_PROXY or PGPASSWORD, written as in a Pod.
extraEnv: []

webhook:
  # What happens to people's writes while no replica answers: Ignore lets them through, and Fail rejects them.
  # Writes by controllers go through with either setting.
  failurePolicy: Ignore
  timeoutSeconds: 3
  # A label selector on namespaces. Requests in namespaces that do not match it are not sent to handsoff.
  # `policy.rules` is usually the better way to leave a namespace out.
  namespaceSelector: {}
  # Annotations of the webhook configuration. With a namespaceSelector, `admissions.enforcer/disabled` is added, for AKS.
  annotations: {}
  # Set this to false to switch handsoff off. That removes the webhook configuration and leaves the rest installed.
  enabled: true
  # How long a replica goes on serving after SIGTERM. The Pod's grace period is 40 s longer.
  shutdownDelay: 5s
  address: 0.0.0.0
  port: 8443
  adminPort: 8080

# Carries out the pauses and approvals of unlocks. Admission does not depend on it. See docs/unlocks.md.
controller:
  enabled: true
  replicaCount: 1
  # If this is empty, it gets the webhook's `resources`, since it keeps the same lists in memory.
  resources: {}

# Repeats the comparison of `drift`, and reports it as metrics, as Events and to the hooks in `audit.notify`. See
# docs/monitoring.md.
monitor:
  enabled: false
  # Installs the monitor without the webhook, controller, certificate or journal. Helm still installs the CRDs.
  alone: false
  interval: 10m
  # How long an edit may stand before the hooks are told of it again.
  tooLong: 24h
  # The most requests to the API server in a second.
  rate: 20
  # What it may read in all namespaces, beside files/monitored-kinds.yaml. Helm keeps its records in Secrets.
  # - {apiGroups: [""], resources: [secrets]}
  extraKinds: []
  # If this is empty, it gets the webhook's `resources`.
  resources: {}

service:
  port: 443

certificates:
  # Where the webhook's TLS certificate comes from: selfManaged, certManager or files. See certs/README.md.
  mode: selfManaged
  selfManaged:
    caLifetime: 8760h
    leafLifetime: 720h
  certManager:
    # The cert-manager issuer to use. If this is empty, the chart creates its own CA with cert-manager.
    issuerRef: {}
  files:
    # The name of a kubernetes.io/tls Secret, and the PEM certificate of the CA that signed its certificate.
    secretName: ""
    caBundle: ""
  # A ConfigMap that holds the CA of the API server's client certificate. If it is set, only callers with a certificate
  # from that CA can call the webhook.
  clientCA:
    configMapName: ""
    key: ca.crt

audit:
  # The size limit, in MiB, of the journal: the folder that holds records until they are delivered. Its volume is a
  # quarter larger.
  capMiB: 256
  # How long delivered records stay in the journal, such as 720h. If this is empty, they stay while there is room.
  retention: ""
  checkpointInterval: 60s
  # A Secret with a signing key from `handsoff audit keygen`. Without one, the replicas make a key.
  signingKey: {secretName: "", key: audit.key}
  # A Secret with keys from `handsoff audit keygen --seal`. If it is set, records also keep an encrypted copy of each
  # masked value.
  sealKeys: {secretName: "", key: seal.keys}
  # A Secret whose keys are mounted in the sidecar and the monitor as files in /etc/handsoff/sinks. Use it for sink URLs
  # that contain a password, for HTTP headers and for CA certificates.
  sinkSecretName: ""
  # Where to send records, in addition to the sidecar's standard output. See docs/sinks.md.
  # - url: https://logs.example.com/in#headers=/etc/handsoff/sinks/headers
  # - urlFile: database        # a key of the Secret in sinkSecretName
  sinks: []
  # Webhooks that are told about unlocks, requests and other events. See docs/sinks.md. A hook's URL is its password,
  # so keep it in the Secret, as in https://hooks.example.com/T0/B0#format=slack&on=request,unlock
  # - urlFile: slack
  notify: []
  # ndjson, or envelope if your log agent overwrites the fields `time` or `stream` of a JSON line.
  stdoutFormat: ndjson
  # The port on which each replica serves its journal to `handsoff audit`. It is open only on the Pod's loopback address.
  port: 8081
  # Keeps each replica's journal on a persistent volume instead of an emptyDir, so that records outlive the Pods. The
  # replicas then run as a StatefulSet. See docs/install.md.
  persistence:
    enabled: true
    # If this is empty, the cluster must have a default StorageClass.
    storageClassName: ""
    # The size of each volume, such as 1Gi. If this is empty, it is a quarter more than capMiB. It counts only when
    # persistence is turned on. Set it if Argo CD installs the chart, so that capMiB can change later.
    size: ""

rbac:
  # More kinds that handsoff may get, so that it can read the metadata of an object's owner, or of the object that a
  # scale request is for.
  # - {apiGroups: [argoproj.io], resources: [rollouts]}
  extraOwnerKinds: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
sidecarResources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 64Mi}

priorityClassName: system-cluster-critical
# Adds a ResourceQuota if that class is one of Kubernetes' own. GKE admits no such Pod outside kube-system without one.
priorityClassQuota: true
# Runs the replicas in their node's network, for API servers that cannot reach Pods. A node then holds only one replica.
hostNetwork: false
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# If this is empty, the replicas are spread over nodes and zones where possible.
topologySpreadConstraints: []
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
# On OpenShift, which assigns ids itself, those that are 65532 are left out.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
containerSecurityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

networkPolicy:
  enabled: false
  # The peers that may reach the webhook's port. Without any, all may, since no selector can name a hosted API server.
  webhookFrom: []
  # The peers that may reach the admin port. Without any, only Pods of this namespace may.
  adminFrom: []

monitoring:
  serviceMonitor: {enabled: false, labels: {}}
  alerts: {enabled: false, labels: {}}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
