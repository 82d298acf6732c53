{{- define "handsoff.monitorSelector" -}}
app.kubernetes.io/name: handsoff-monitor
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- if include "handsoff.hasMonitor" . }}
{{- $name := printf "%s-monitor" (include "handsoff.fullname" .) }}
{{- $metadata := include "handsoff.metadata" (list . "-monitor") }}
{{- $values := .Values.monitor }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
rules:
  {{- include "handsoff.watchRules" . | nindent 2 }}
  {{- range concat (.Files.Get "files/monitored-kinds.yaml" | fromYamlArray) ($values.extraKinds | default list) }}
  - {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, list]}
  {{- end }}
  # It keeps an Event of its own on a manager, and reads Argo CD's.
  - {apiGroups: [""], resources: [events], verbs: [get, list, create, patch, delete]}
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
# The monitor remembers here what it has reported.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{ include "handsoff.adminNetwork" (list . "-monitor" (include "handsoff.monitorSelector" .)) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- $metadata | nindent 2 }}
spec:
  replicas: 1
  # Two at once would both tell the hooks.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "handsoff.monitorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "handsoff.monitorSelector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- /* No write waits for it, so it needs no priority. */}}
      {{- include "handsoff.placement" (dict "Values" (omit .Values "priorityClassName") "Capabilities" .Capabilities) | nindent 6 }}
      containers:
        - name: monitor
          {{- include "handsoff.container" . | nindent 10 }}
          args:
            - monitor
            - --policy=/etc/handsoff/policy/policy.yaml
            - --admin-listen={{ .Values.webhook.address }}:{{ .Values.webhook.adminPort }}
            - --namespace={{ .Release.Namespace }}
            - --state={{ $name }}
            {{- range $flag, $value := dict "interval" $values.interval "too-long" $values.tooLong "rate" $values.rate }}
            {{- with $value }}
            - --{{ $flag }}={{ . }}
            {{- end }}
            {{- end }}
            {{- range .Values.audit.notify }}
            - {{ include "handsoff.targetFlag" (list $ "notify" .) }}
            {{- end }}
          ports:
            - {name: admin, containerPort: {{ .Values.webhook.adminPort }}, protocol: TCP}
          {{- include "handsoff.probes" . | nindent 10 }}
          resources:
            {{- toYaml ($values.resources | default .Values.resources) | nindent 12 }}
          volumeMounts:
            - {name: policy, mountPath: /etc/handsoff/policy, readOnly: true}
            {{- if and .Values.audit.notify .Values.audit.sinkSecretName }}
            - {name: sinks, mountPath: /etc/handsoff/sinks, readOnly: true}
            {{- end }}
      volumes:
        {{- include "handsoff.policyVolume" . | nindent 8 }}
        {{- if and .Values.audit.notify .Values.audit.sinkSecretName }}
        - name: sinks
          secret: {secretName: {{ .Values.audit.sinkSecretName | quote }}}
        {{- end }}
{{- end }}
