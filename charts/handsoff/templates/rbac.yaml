{{/* What the webhook, the controller and the monitor all keep in memory. */}}
{{- define "handsoff.watchRules" -}}
# The managers, and what configures them.
- apiGroups: [argoproj.io]
  resources: [applications, applicationsets, appprojects]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [argocd-cm]
  verbs: [get, list, watch]
- apiGroups: [kustomize.toolkit.fluxcd.io]
  resources: [kustomizations]
  verbs: [get, list, watch]
- apiGroups: [helm.toolkit.fluxcd.io]
  resources: [helmreleases]
  verbs: [get, list, watch]
- apiGroups: [fluxcd.controlplane.io]
  resources: [resourcesets, fluxinstances]
  verbs: [get, list, watch]
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [gitrepositories, ocirepositories, buckets, externalartifacts]
  verbs: [list, watch]
- apiGroups: [source.extensions.fluxcd.io]
  resources: [artifactgenerators]
  verbs: [list, watch]
# Labels for the policy's rules, and a prompt notice when Argo CD or Flux is installed.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
{{- end -}}

{{- if include "handsoff.hasGuard" . }}
{{- $name := include "handsoff.fullname" . }}
{{- $selfManaged := eq .Values.certificates.mode "selfManaged" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
rules:
  {{- include "handsoff.watchRules" . | nindent 2 }}
  # Expired ones are cleared away.
  - apiGroups: [handsoff.dev]
    resources: [unlocks, clusterunlocks]
    verbs: [list, watch, delete]
  # The writes that an unlock has covered are noted on it, and on its pause.
  - apiGroups: [handsoff.dev]
    resources: [unlocks, clusterunlocks, pauses, clusterpauses]
    verbs: [patch]
  # Owners, and the parents of a scale.
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  {{- range .Values.rbac.extraOwnerKinds }}
  - apiGroups: {{ toJson .apiGroups }}
    resources: {{ toJson .resources }}
    verbs: [get]
  {{- end }}
  # Whether a caller may be told a manager's name and repository.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Argo CD's Events name the person behind an edit from its UI.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-policy]
    verbs: [get, list, watch]
  {{- if not .Values.audit.signingKey.secretName }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-signing]
    verbs: [get, patch]
  {{- end }}
  {{- if $selfManaged }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-ca]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
# What `handsoff audit` needs to read the replicas' journals. It is bound to nobody. It is a Role, because as a ClusterRole
# one careless binding would open the ports of every Pod in the cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "handsoff.metadata" (list . "-audit-reader") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
{{- end }}
