{{/* Takes a list of the root context and the path to call. Without one, the replicas choose it. */}}
{{- define "handsoff.clientConfig" -}}
{{- $root := index . 0 -}}
clientConfig:
  service:
    name: {{ include "handsoff.fullname" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
    {{- with index . 1 }}
    path: {{ . }}
    {{- end }}
    port: {{ $root.Values.service.port }}
  {{- if eq $root.Values.certificates.mode "files" }}
  caBundle: {{ required "certificates.files.caBundle is needed in files mode" $root.Values.certificates.files.caBundle | b64enc }}
  {{- end }}
{{- end -}}

{{- if and .Values.webhook.enabled (include "handsoff.hasGuard" .) }}
{{- $name := include "handsoff.fullname" . }}
{{- $cel := include "handsoff.cel" . | fromJson }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
  {{- $annotations := dict "handsoff.dev/secret-path" "true" "argocd.argoproj.io/sync-wave" "2" }}
  {{- $path := "" }}
  {{- if include "handsoff.callsFixedPath" . }}
  {{- $path = "/validate" }}
  {{- /* Flux would put this path back for as long as this revision lasts. */}}
  {{- $_ := set $annotations "helm.toolkit.fluxcd.io/driftDetection" "disabled" }}
  {{- end }}
  {{- if eq .Values.certificates.mode "certManager" }}
  {{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace $name) }}
  {{- end }}
  {{- if .Values.webhook.namespaceSelector }}
  {{- /* AKS would otherwise rewrite the selector, and the next server-side apply would meet a conflict. */}}
  {{- $_ := set $annotations "admissions.enforcer/disabled" "true" }}
  {{- end }}
  annotations:
    {{- merge dict (.Values.webhook.annotations | default dict) $annotations | toYaml | nindent 4 }}
webhooks:
  {{- /* The second entry always fails open. Otherwise a node autoscaler could not add the node that handsoff needs to run. */}}
  {{- range list (list "guard" .Values.webhook.failurePolicy "people" $cel.mayWait) (list "machines.guard" "Ignore" "machines-and-our-own-objects" $cel.neverWaits) }}
  - name: {{ index . 0 }}.handsoff.dev
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    matchPolicy: Equivalent
    failurePolicy: {{ index . 1 }}
    timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
    {{- include "handsoff.clientConfig" (list $ $path) | nindent 4 }}
    rules:
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: [CREATE, UPDATE, DELETE]
        scope: "*"
    {{- with $.Values.webhook.namespaceSelector }}
    namespaceSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    matchConditions:
      - name: judged
        expression: {{ $cel.judged | toJson }}
      - name: {{ index . 2 }}
        expression: {{ index . 3 | toJson }}
  {{- end }}
  # The replicas test the way from the API server to themselves with dry runs, and nothing else comes here.
  - name: probe.handsoff.dev
    admissionReviewVersions: [v1]
    sideEffects: None
    matchPolicy: Equivalent
    failurePolicy: Ignore
    timeoutSeconds: {{ min .Values.webhook.timeoutSeconds 5 }}
    {{- include "handsoff.clientConfig" (list . "/probe") | nindent 4 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [UPDATE]
        scope: Namespaced
    matchConditions:
      - name: our-own-dry-runs
        expression: {{ printf "request.userInfo.username == 'system:serviceaccount:%s:%s' && has(request.dryRun) && request.dryRun" .Release.Namespace $name | toJson }}
{{- end }}
