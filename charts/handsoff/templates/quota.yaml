{{- if include "handsoff.hasGuard" . }}
{{- if and (hasPrefix "system-" (.Values.priorityClassName | default "")) (ne .Values.priorityClassQuota false) }}
# It only has to exist. Its limit is far above what a rollout needs.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "handsoff.metadata" (list . "-priority") | nindent 2 }}
spec:
  hard: {pods: 1k}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}
{{- end }}
