apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "handsoff.metadata" (list . "-policy" (dict "app.kubernetes.io/component" "policy")) | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml .Values.policy | nindent 4 }}
---
# Each replica writes its status here, for `handsoff status`.
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "handsoff.metadata" (list . "-status" (dict "app.kubernetes.io/component" "status")) | nindent 2 }}
