{{- if include "handsoff.hasGuard" . }}
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" .Values.audit.persistence.enabled }}
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
  {{- if not .Values.audit.persistence.enabled }}
  annotations:
    # When persistence is turned on, Argo CD then keeps these replicas until those of the StatefulSet are healthy.
    argocd.argoproj.io/sync-options: PruneLast=true
  {{- end }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "handsoff.selector" . | nindent 6 }}
  template:
    {{- include "handsoff.pod" . | nindent 4 }}
  {{- if .Values.audit.persistence.enabled }}
  serviceName: {{ include "handsoff.fullname" . }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.audit.persistence.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ include "handsoff.volumeSize" . }}
  {{- else }}
  strategy:
    type: RollingUpdate
    {{- /* In the host's network, a new replica may find no free node until an old one has gone. */}}
    rollingUpdate: {maxUnavailable: {{ if and .Values.hostNetwork (gt (int .Values.replicaCount) 1) }}1{{ else }}0{{ end }}, maxSurge: 1}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
  annotations:
    # Argo CD waits for the new replicas, then leaves the older ones out here, and only then changes the path that is called.
    argocd.argoproj.io/sync-wave: "1"
spec:
  selector:
    {{- include "handsoff.selector" . | nindent 4 }}
    {{- if not (include "handsoff.callsFixedPath" .) }}
    handsoff.dev/secret-path: "true"
    {{- end }}
  ports:
    - {name: webhook, port: {{ .Values.service.port }}, targetPort: webhook, protocol: TCP}
    - {name: admin, port: {{ .Values.webhook.adminPort }}, targetPort: admin, protocol: TCP}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "handsoff.selector" . | nindent 6 }}
{{- end }}
{{- end }}
