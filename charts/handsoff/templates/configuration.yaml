{{- $cel := include "handsoff.cel" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "handsoff.metadata" (list . "-policy" (dict "app.kubernetes.io/component" "policy")) | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
  # With this the replicas can tell match conditions that follow from the policy from those that somebody has edited.
  match-conditions.sha256: {{ list $cel.judged $cel.mayWait $cel.judged $cel.neverWaits | join "\n" | sha256sum | quote }}
{{- if include "handsoff.hasGuard" . }}
---
# Each replica writes its status here, and `handsoff status` compares that with what the annotations expect.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "handsoff.metadata" (list . "-status" (dict "app.kubernetes.io/component" "status")) | nindent 2 }}
  annotations:
    handsoff.dev/replicas: {{ .Values.replicaCount | quote }}
    handsoff.dev/history: {{ include "handsoff.history" . }}
    {{- if include "handsoff.hasController" . }}
    handsoff.dev/controller: {{ include "handsoff.fullname" . }}-controller
    {{- end }}
    {{- if .Values.audit.persistence.enabled }}
    handsoff.dev/stateful-set: {{ include "handsoff.fullname" . }}
    {{- end }}
{{- if not .Values.audit.signingKey.secretName }}
---
# The first sidecar puts the key that signs checkpoints here.
apiVersion: v1
kind: Secret
metadata:
  {{- include "handsoff.metadata" (list . "-signing") | nindent 2 }}
type: Opaque
{{- end }}
{{- end }}
