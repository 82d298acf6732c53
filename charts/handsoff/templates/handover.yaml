{{- if include "handsoff.hasGuard" . }}
{{- /*
Turning persistence on replaces the Deployment with a StatefulSet. Helm would delete the one as it creates the other, and
nothing would guard until the volumes are there. So the Deployment stays, and rolls over to a Pod that does nothing but
turn ready once a new replica is. Until then its old replicas go on serving. The next upgrade removes it.
*/}}
{{- $name := include "handsoff.fullname" . }}
{{- if and .Values.audit.persistence.enabled (lookup "apps/v1" "Deployment" .Release.Namespace $name) }}
{{- $successor := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if lt (dig "status" "readyReplicas" 0 $successor | int) (int .Values.replicaCount) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "handsoff.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        {{- include "handsoff.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "handsoff.placement" . | nindent 6 }}
      containers:
        # It has no port with a name, so the Service sends it nothing. Its own name keeps `kubectl logs -c audit` working.
        - name: audit
          {{- include "handsoff.container" . | nindent 10 }}
          args:
            - handover
            - --namespace={{ .Release.Namespace }}
            - --stateful-set={{ $name }}
            - --listen={{ .Values.webhook.address }}:{{ .Values.webhook.adminPort }}
          readinessProbe:
            tcpSocket: {port: {{ .Values.webhook.adminPort }}}
            periodSeconds: 2
          resources:
            {{- toYaml .Values.sidecarResources | nindent 12 }}
{{- end }}
{{- end }}
{{- end }}
