{{- if include "handsoff.hasGuard" . }}
{{- $name := include "handsoff.fullname" . }}
{{- if eq .Values.certificates.mode "selfManaged" }}
# The replicas fill this in. It is made here so that they need no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  {{- include "handsoff.metadata" (list . "-ca") | nindent 2 }}
type: Opaque
{{- else if eq .Values.certificates.mode "certManager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
spec:
  secretName: {{ $name }}-tls
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, size: 256}
  issuerRef:
    {{- .Values.certificates.certManager.issuerRef | default (dict "kind" "Issuer" "name" $name) | toYaml | nindent 4 }}
{{- if not .Values.certificates.certManager.issuerRef }}
---
# A CA that outlives the leaves, so that renewing one does not change what the API server must trust.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "handsoff.metadata" (list . "-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "handsoff.metadata" (list . "-root") | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-root
  secretName: {{ $name }}-root
  duration: 87600h0m0s
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "handsoff.metadata" (list . "") | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-root}
{{- end }}
{{- end }}
{{- end }}
