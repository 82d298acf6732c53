{{- define "handsoff.container" -}}
image: {{ if .Values.image.digest }}{{ printf "%s@%s" .Values.image.repository .Values.image.digest | quote }}{{ else }}{{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}{{ end }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - {name: HANDSOFF_LOG_LEVEL, value: {{ .Values.logLevel | quote }}}
  {{- if .Values.hostNetwork }}
  # A replica goes by its host name, which would be the node's.
  - {name: HOSTNAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
securityContext:
  {{- if hasKey .Values "containerSecurityContext" }}
  {{- toYaml .Values.containerSecurityContext | nindent 2 }}
  {{- else }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  {{- end }}
{{- end -}}

{{/* The part of a Pod's spec that says where and as whom it runs. */}}
{{- define "handsoff.placement" -}}
enableServiceLinks: false
{{- range $key, $value := pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- $context := deepCopy (.Values.podSecurityContext | default dict) }}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
{{- range list "runAsUser" "runAsGroup" "fsGroup" }}
{{- if eq (get $context . | int) 65532 }}
{{- $_ := unset $context . }}
{{- end }}
{{- end }}
{{- end }}
securityContext:
  {{- toYaml $context | nindent 2 }}
{{- end -}}

{{/* The shutdown delay, and then time for the drain and for the sidecar's flush. */}}
{{- define "handsoff.gracePeriod" -}}
{{- $seconds := 40 -}}
{{- range regexFindAll "[0-9]+[hms]" .Values.webhook.shutdownDelay -1 -}}
{{- $unit := get (dict "h" 3600 "m" 60 "s" 1) (trunc -1 .) -}}
{{- $seconds = add $seconds (mul (regexFind "[0-9]+" . | atoi) $unit) -}}
{{- end -}}
{{- $seconds -}}
{{- end -}}

{{/* A password before the host, a token in its place, or one in the query. A hook's long path is one too. */}}
{{- define "handsoff.credentialInUrl" -}}
(?i)^[^#]*://[^/#]*:[^#]*@|^\s*https?://[^/?#]*@|^[^#]*[?&][a-z_-]*(password|passwd|pwd|token|secret|key|sig|signature|auth)=[^/]
{{- end -}}

{{/* Takes a list of the root context, `sink` or `notify`, and an entry of that list. */}}
{{- define "handsoff.targetFlag" -}}
{{- $root := index . 0 -}}
{{- $flag := index . 1 -}}
{{- with index . 2 -}}
{{- if and .urlFile (not $root.Values.audit.sinkSecretName) }}{{ fail "a sink's urlFile needs audit.sinkSecretName" }}{{ end -}}
{{- $hasSecretPath := and (eq $flag "notify") (regexMatch "^[^/]*//[^/?#]*/([^/?#]{16}|[^/?#]+/[^?#])" (.url | default "")) -}}
{{- if or $hasSecretPath (regexMatch (include "handsoff.credentialInUrl" $root) (.url | default "")) -}}
{{- fail "a url in audit.sinks or audit.notify holds a password, which whoever may list Pods would see; put it into the Secret that audit.sinkSecretName names, and give its key as urlFile" -}}
{{- end -}}
{{- printf "--%s=%s" $flag (.url | default (printf "@/etc/handsoff/sinks/%s" (.urlFile | default ""))) | quote -}}
{{- else -}}
{{- fail "an entry of audit.sinks or audit.notify needs a url or a urlFile" -}}
{{- end -}}
{{- end -}}

{{- define "handsoff.policyVolume" -}}
- name: policy
  projected:
    sources:
      - configMap: {name: {{ include "handsoff.fullname" . }}-policy}
      {{- range .Values.hubSecrets }}
      # Optional, so that a Secret that is missing is a hub in ConfigError and not a Pod that cannot start.
      - secret:
          name: {{ .secretName | quote }}
          optional: true
          items: [{key: {{ .key | default "kubeconfig" | quote }}, path: {{ printf "hubs/%s/kubeconfig" .hub | quote }}}]
      {{- end }}
{{- end -}}

{{/* Takes a list of the root context, a suffix for the name, and the Pods' selector as YAML. For Pods with only an admin port. */}}
{{- define "handsoff.adminNetwork" -}}
{{- $root := index . 0 -}}
{{- $metadata := include "handsoff.metadata" (list $root (index . 1)) -}}
---
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- index . 2 | nindent 4 }}
  ports:
    - {name: admin, port: {{ $root.Values.webhook.adminPort }}, targetPort: admin, protocol: TCP}
{{- if $root.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- index . 2 | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: admin, protocol: TCP}]
      from:
        {{- $root.Values.networkPolicy.adminFrom | default (list (dict "podSelector" dict)) | toYaml | nindent 8 }}
{{- end }}
{{- end -}}

{{- define "handsoff.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: admin}
  periodSeconds: 2
  timeoutSeconds: 2
livenessProbe:
  httpGet: {path: /healthz, port: admin}
  periodSeconds: 10
  timeoutSeconds: 5
{{- end -}}

{{- define "handsoff.pod" -}}
{{- $name := include "handsoff.fullname" . -}}
{{- $certificates := .Values.certificates -}}
{{- $audit := .Values.audit -}}
{{- $journalPort := $audit.port | default 8081 | toString -}}
metadata:
  labels:
    {{- include "handsoff.labels" . | nindent 4 }}
    handsoff.dev/secret-path: "true"
    {{- with .Values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    {{- merge (dict "kubectl.kubernetes.io/default-container" "webhook" "handsoff.dev/journal-port" $journalPort) .Values.podAnnotations | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ $name }}
  {{- include "handsoff.placement" . | nindent 2 }}
  terminationGracePeriodSeconds: {{ include "handsoff.gracePeriod" . }}
  {{- if .Values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  topologySpreadConstraints:
    {{- with .Values.topologySpreadConstraints }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
    - topologyKey: {{ . }}
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "handsoff.selector" $ | nindent 10 }}
    {{- end }}
    {{- end }}
  initContainers:
    # A native sidecar starts before the webhook and stops after it.
    - name: audit
      restartPolicy: Always
      {{- include "handsoff.container" . | nindent 6 }}
      args:
        - sidecar
        - --audit-dir=/var/lib/handsoff
        - --audit-cap={{ int $audit.capMiB }}Mi
        {{- with $audit.retention }}
        - --retention={{ . }}
        {{- end }}
        - --checkpoint-interval={{ $audit.checkpointInterval }}
        {{- if $audit.signingKey.secretName }}
        - --signing-key=/etc/handsoff/signing/{{ $audit.signingKey.key }}
        {{- else }}
        - --signing-secret={{ $name }}-signing
        - --namespace={{ .Release.Namespace }}
        {{- end }}
        {{- range $flag, $targets := dict "sink" $audit.sinks "notify" $audit.notify }}
        {{- range $targets }}
        - {{ include "handsoff.targetFlag" (list $ $flag .) }}
        {{- end }}
        {{- end }}
        {{- if eq ($audit.stdoutFormat | default "") "envelope" }}
        - --stdout-format=envelope
        {{- end }}
      resources:
        {{- toYaml .Values.sidecarResources | nindent 8 }}
      volumeMounts:
        - {name: journal, mountPath: /var/lib/handsoff}
        {{- if $audit.signingKey.secretName }}
        - {name: signing, mountPath: /etc/handsoff/signing, readOnly: true}
        {{- end }}
        {{- if $audit.sinkSecretName }}
        - {name: sinks, mountPath: /etc/handsoff/sinks, readOnly: true}
        {{- end }}
  containers:
    - name: webhook
      {{- include "handsoff.container" . | nindent 6 }}
      args:
        - serve
        - --listen={{ .Values.webhook.address }}:{{ .Values.webhook.port }}
        - --admin-listen={{ .Values.webhook.address }}:{{ .Values.webhook.adminPort }}
        - --policy=/etc/handsoff/policy/policy.yaml
        - --policy-map={{ $name }}-policy
        - --journal-listen=127.0.0.1:{{ $journalPort }}
        - --audit-dir=/var/lib/handsoff
        - --audit-cap={{ int .Values.audit.capMiB }}Mi
        {{- if $audit.sealKeys.secretName }}
        - --seal-keys=/etc/handsoff/seal/{{ $audit.sealKeys.key }}
        {{- end }}
        - --shutdown-delay={{ .Values.webhook.shutdownDelay }}
        - --namespace={{ .Release.Namespace }}
        - --registration={{ $name }}
        - --status-map={{ $name }}-status
        - --probe
        - --name-peers
        - --controller-user={{ include "handsoff.controllerUser" . }}
        {{- if eq $certificates.mode "selfManaged" }}
        - --ca-secret={{ $name }}-ca
        - --service={{ $name }}
        - --ca-lifetime={{ $certificates.selfManaged.caLifetime }}
        - --leaf-lifetime={{ $certificates.selfManaged.leafLifetime }}
        {{- else }}
        - --tls-cert=/etc/handsoff/tls/tls.crt
        - --tls-key=/etc/handsoff/tls/tls.key
        {{- end }}
        {{- if $certificates.clientCA.configMapName }}
        - --client-ca=/etc/handsoff/client-ca/{{ $certificates.clientCA.key }}
        {{- end }}
      ports:
        - {name: webhook, containerPort: {{ .Values.webhook.port }}, protocol: TCP}
        - {name: admin, containerPort: {{ .Values.webhook.adminPort }}, protocol: TCP}
      {{- include "handsoff.probes" . | nindent 6 }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      volumeMounts:
        - {name: journal, mountPath: /var/lib/handsoff}
        - {name: policy, mountPath: /etc/handsoff/policy, readOnly: true}
        {{- if $audit.sealKeys.secretName }}
        - {name: seal, mountPath: /etc/handsoff/seal, readOnly: true}
        {{- end }}
        {{- if ne $certificates.mode "selfManaged" }}
        - {name: tls, mountPath: /etc/handsoff/tls, readOnly: true}
        {{- end }}
        {{- if $certificates.clientCA.configMapName }}
        - {name: client-ca, mountPath: /etc/handsoff/client-ca, readOnly: true}
        {{- end }}
  volumes:
    {{- include "handsoff.policyVolume" . | nindent 4 }}
    {{- range $volume, $secret := dict "signing" $audit.signingKey.secretName "seal" $audit.sealKeys.secretName "sinks" $audit.sinkSecretName }}
    {{- if $secret }}
    - name: {{ $volume }}
      secret:
        secretName: {{ $secret | quote }}
        {{- /* What only the sidecar needs must not keep the webhook from starting. */}}
        optional: {{ ne $volume "seal" }}
    {{- end }}
    {{- end }}
    {{- if not .Values.audit.persistence.enabled }}
    - name: journal
      emptyDir: {sizeLimit: {{ include "handsoff.journalSize" . }}}
    {{- end }}
    {{- if eq $certificates.mode "certManager" }}
    - name: tls
      secret: {secretName: {{ $name }}-tls}
    {{- else if eq $certificates.mode "files" }}
    - name: tls
      secret: {secretName: {{ required "certificates.files.secretName is needed in files mode" $certificates.files.secretName | quote }}}
    {{- end }}
    {{- with $certificates.clientCA.configMapName }}
    - name: client-ca
      configMap: {name: {{ . | quote }}}
    {{- end }}
{{- end -}}
