{{- if and .Values.networkPolicy.enabled .Values.monitoring.serviceMonitor.enabled (not .Values.networkPolicy.adminFrom) }}
{{- fail "the NetworkPolicy would shut Prometheus out; name it in networkPolicy.adminFrom" }}
{{- else if and (not .Values.networkPolicy.enabled) (or .Values.networkPolicy.webhookFrom .Values.networkPolicy.adminFrom) }}
{{- fail "networkPolicy.webhookFrom and adminFrom shut nobody out without networkPolicy.enabled" }}
{{- else if and .Values.networkPolicy.enabled (include "handsoff.hasGuard" .) }}
{{- $adminFrom := .Values.networkPolicy.adminFrom | default (list (dict "podSelector" dict)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "handsoff.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := dict "webhook" .Values.networkPolicy.webhookFrom "admin" $adminFrom }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with $peers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
