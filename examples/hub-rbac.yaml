# Apply this on the hub, the management cluster that runs Argo CD or Flux. It lets handsoff on another cluster (a spoke)
# read the hub's managers and the objects that configure them, and nothing else. See docs/install.md.
apiVersion: v1
kind: Namespace
metadata: {name: handsoff-spokes}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: spoke, namespace: handsoff-spokes}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: handsoff-spoke}
rules:
  - apiGroups: [argoproj.io]
    resources: [applications, appprojects]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [argocd-cm]
    verbs: [list, watch]
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [list, watch]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [list, watch]
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [gitrepositories, ocirepositories, buckets, externalartifacts]
    verbs: [list, watch]
  - apiGroups: [source.extensions.fluxcd.io]
    resources: [artifactgenerators]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: handsoff-spoke}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: handsoff-spoke}
subjects:
  - {kind: ServiceAccount, name: spoke, namespace: handsoff-spokes}
