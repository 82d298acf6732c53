{{- define "handsoff.fullname" -}}
{{- $name := default .Chart.Name .Values.nameOverride -}}
{{- default (ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name)) .Values.fullnameOverride | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "handsoff.selector" -}}
app.kubernetes.io/name: handsoff
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "handsoff.labels" -}}
{{ include "handsoff.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Takes a list of the root context, a suffix for the name, and optionally further labels. */}}
{{- define "handsoff.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "handsoff.fullname" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "handsoff.labels" $root | nindent 2 }}
  {{- if gt (len .) 2 }}
  {{- with index . 2 }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end -}}

{{/* `true`, or nothing if the monitor is installed alone. */}}
{{- define "handsoff.hasGuard" -}}
{{- if not (dig "alone" false (.Values.monitor | default dict)) }}true{{ end -}}
{{- end -}}

{{- define "handsoff.hasMonitor" -}}
{{- if or (dig "enabled" false (.Values.monitor | default dict)) (not (include "handsoff.hasGuard" .)) }}true{{ end -}}
{{- end -}}

{{/* `true`, or nothing. Values that are reused from a release without a controller have no key for it. */}}
{{- define "handsoff.hasController" -}}
{{- if and (include "handsoff.hasGuard" .) (dig "enabled" true (.Values.controller | default dict)) }}true{{ end -}}
{{- end -}}

{{/*
`true` while the installed webhook configuration calls the one path that version 0.1.0 serves. Helm then leaves it so, and the
new replicas change it once the old ones have gone. Argo CD cannot look that up, and goes by the sync waves.
*/}}
{{- define "handsoff.callsFixedPath" -}}
{{- $installed := lookup "admissionregistration.k8s.io/v1" "ValidatingWebhookConfiguration" "" (include "handsoff.fullname" .) -}}
{{- with $installed.webhooks -}}
{{- if eq (dig "clientConfig" "service" "path" "" (first .)) "/validate" }}true{{ end -}}
{{- end -}}
{{- end -}}

{{- define "handsoff.controllerUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "handsoff.fullname" . }}-controller
{{- end -}}

{{/*
Takes a list of the root context, a suffix for the name, the action, and the policy's spec as YAML. Gives a
ValidatingAdmissionPolicy with its binding. The API server evaluates these itself, so they hold while the webhook is down.
*/}}
{{- define "handsoff.admissionPolicy" -}}
{{- $root := index . 0 -}}
{{- $name := printf "%s%s" (include "handsoff.fullname" $root) (index . 1) -}}
{{- $spec := index . 3 | fromYaml -}}
{{- /* These are the defaults. Spelled out, they do not show as drift. */ -}}
{{- $_ := merge $spec.matchConstraints (dict "matchPolicy" "Equivalent") -}}
{{- $_ := set $spec.matchConstraints "namespaceSelector" dict -}}
{{- $_ := set $spec.matchConstraints "objectSelector" dict -}}
{{- range $spec.matchConstraints.resourceRules -}}
{{- $_ := merge . (dict "apiVersions" (list "*") "scope" "*") -}}
{{- end -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "handsoff.labels" $root | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- toYaml $spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "handsoff.labels" $root | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ index . 2 }}]
{{- end -}}
