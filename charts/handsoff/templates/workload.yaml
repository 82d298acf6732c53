apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" .Values.audit.persistence.enabled }}
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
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
            storage: {{ include "handsoff.journalSize" . }}
  {{- else }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
spec:
  selector:
    {{- include "handsoff.selector" . | nindent 4 }}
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
