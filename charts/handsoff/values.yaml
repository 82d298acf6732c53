# The policy file, as it is. See docs/policy.md.
policy:
  mode: warn

# Mounts each as hubs/HUB/kubeconfig beside the policy file. See docs/fleets.md.
# - {hub: mgmt, secretName: mgmt-reader, key: kubeconfig}
hubSecrets: []

replicaCount: 2
nameOverride: ""
fullnameOverride: ""

image:
  repository: handsoff
  # The chart's appVersion if empty. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
logLevel: info

webhook:
  # Fail stops people while no replica answers. Controllers go on either way.
  failurePolicy: Ignore
  timeoutSeconds: 3
  # Namespaces that never reach the webhook, as a label selector. `policy.rules` is usually the better tool.
  namespaceSelector: {}
  # False is the off switch: it removes the webhook configuration and leaves the rest.
  enabled: true
  # How long a replica goes on serving after SIGTERM.
  shutdownDelay: 5s
  address: 0.0.0.0
  port: 8443
  adminPort: 8080

service:
  port: 443

certificates:
  # selfManaged, certManager or files. See certs/.
  mode: selfManaged
  selfManaged:
    caLifetime: 8760h
    leafLifetime: 720h
  certManager:
    # If empty, the chart makes a CA of its own with cert-manager.
    issuerRef: {}
  files:
    # A kubernetes.io/tls Secret, and the PEM of the CA that signed it.
    secretName: ""
    caBundle: ""
  # A ConfigMap with the CA of the API server's client certificate. With it, nobody else can call the webhook.
  clientCA:
    configMapName: ""
    key: ca.crt

audit:
  # The journal's cap, in MiB. The volume is a quarter larger.
  capMiB: 256
  # How long delivered records stay in the journal, while it is below half of its cap.
  retention: 0s
  checkpointInterval: 60s
  # A Secret with a key from `handsoff audit keygen`. Without one, checkpoints are not signed.
  signingKey: {secretName: "", key: audit.key}
  # A Secret with keys from `handsoff audit keygen --seal`. With one, masked values are kept encrypted.
  sealKeys: {secretName: "", key: seal.keys}
  # A Secret whose keys the sidecar sees as files in /etc/handsoff/sinks: URLs with a password, headers, CAs.
  sinkSecretName: ""
  # Beside stdout. See docs/audit.md.
  # - url: https://logs.example.com/in#headers=/etc/handsoff/sinks/headers
  # - urlFile: database        # a key of that Secret
  sinks: []
  # A volume for each replica, in a StatefulSet, in place of an emptyDir.
  persistence:
    enabled: false
    storageClassName: ""

rbac:
  # More kinds whose metadata may be read, as owners or as the parents of a scale.
  # - {apiGroups: [argoproj.io], resources: [rollouts]}
  extraOwnerKinds: []

resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
sidecarResources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {memory: 64Mi}

priorityClassName: system-cluster-critical
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# If empty, replicas spread over nodes and zones where they can.
topologySpreadConstraints: []
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

networkPolicy:
  enabled: false
  # NetworkPolicy peers. An empty list lets everybody reach that port.
  webhookFrom: []
  adminFrom: []

monitoring:
  serviceMonitor: {enabled: false, labels: {}}
  alerts: {enabled: false, labels: {}}
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}
