{{/* Its Pods have a name of their own, so that nothing that selects the webhook's Pods gets these. */}}
{{- define "handsoff.controllerSelector" -}}
app.kubernetes.io/name: handsoff-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- if include "handsoff.hasController" . }}
{{- $name := include "handsoff.fullname" . }}
{{- $values := .Values.controller | default dict }}
{{- $metadata := include "handsoff.metadata" (list . "-controller") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-controller
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
rules:
  {{- include "handsoff.watchRules" . | nindent 2 }}
  # The admission policy of the same name holds these to the fields that pause.
  - {apiGroups: [argoproj.io], resources: [applications, appprojects], verbs: [patch]}
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [patch]}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [patch]}
  - {apiGroups: [fluxcd.controlplane.io], resources: [resourcesets, fluxinstances], verbs: [patch]}
  # Whether Flux has fetched a commit.
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [gitrepositories, ocirepositories, buckets, externalartifacts], verbs: [get]}
  # The admission policy holds this to asking for a fetch.
  - {apiGroups: [source.toolkit.fluxcd.io], resources: [gitrepositories], verbs: [patch]}
  - {apiGroups: [handsoff.dev], resources: [unlocks, clusterunlocks], verbs: [list, watch, create, patch]}
  - {apiGroups: [handsoff.dev], resources: [unlockrequests, clusterunlockrequests], verbs: [list, watch, patch, delete]}
  - {apiGroups: [handsoff.dev], resources: [pauses, clusterpauses], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-controller
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-controller}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-policy], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}-controller], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-controller}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ .Release.Namespace | quote }}}
---
# It is the chart's, so that an uninstall deletes it. That is what brings the warning about managers that stay paused.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- $metadata | nindent 2 }}
{{ include "handsoff.adminNetwork" (list . "-controller" (include "handsoff.controllerSelector" .)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: {{ dig "replicaCount" 1 $values }}
  selector:
    matchLabels:
      {{- include "handsoff.controllerSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "handsoff.controllerSelector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}-controller
      {{- include "handsoff.placement" . | nindent 6 }}
      containers:
        - name: controller
          {{- include "handsoff.container" . | nindent 10 }}
          args:
            - controller
            - --policy=/etc/handsoff/policy/policy.yaml
            - --policy-map={{ $name }}-policy
            - --admin-listen={{ .Values.webhook.address }}:{{ .Values.webhook.adminPort }}
            - --namespace={{ .Release.Namespace }}
            - --lease={{ $name }}-controller
          ports:
            - {name: admin, containerPort: {{ .Values.webhook.adminPort }}, protocol: TCP}
          {{- include "handsoff.probes" . | nindent 10 }}
          resources:
            {{- toYaml ($values.resources | default .Values.resources) | nindent 12 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/handsoff/policy, readOnly: true}
      volumes:
        - name: policy
          configMap: {name: {{ $name }}-policy}
{{- end }}
