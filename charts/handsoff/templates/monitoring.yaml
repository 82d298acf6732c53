{{- $name := include "handsoff.fullname" . }}
{{- if .Values.monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "handsoff.metadata" (list . "" .Values.monitoring.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "handsoff.selector" . | nindent 6 }}
  endpoints:
    # The monitor's label `namespace` is that of the edits.
    - {port: admin, path: /metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "handsoff.metadata" (list . "" .Values.monitoring.alerts.labels) | nindent 2 }}
spec:
  groups:
    {{- range $file, $applies := dict "alerts" (include "handsoff.hasGuard" .) "monitor-alerts" (include "handsoff.hasMonitor" .) }}
    {{- if $applies }}
    {{- ($.Files.Get (printf "files/%s.yaml" $file) | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}
{{- if .Values.monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "handsoff.metadata" (list . "-dashboard" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  {{ $name }}.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
