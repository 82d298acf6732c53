{{/*
The actor classes in CEL, so that the API server does not call handsoff for requests that it would allow without a record.
files/actors.json is generated from the code's built-in lists, and a test checks that the CEL and the code classify alike.
*/}}

{{/* Takes a list of globs. Returns a CEL string with a regular expression that matches any of them. */}}
{{- define "handsoff.cel.globs" -}}
{{- $patterns := list -}}
{{- range . -}}
{{- $patterns = append $patterns (. | regexQuoteMeta | replace "\\*" ".*" | replace "\\?" ".") -}}
{{- end -}}
{{- printf "^(?s:%s)$" (join "|" $patterns) | toJson -}}
{{- end -}}

{{/* Takes a list as in the policy's `actors`. Returns a CEL expression that is true if the caller is on it. */}}
{{- define "handsoff.cel.listed" -}}
{{- $users := list -}}
{{- $groups := list -}}
{{- range . -}}
{{- if hasPrefix "group:" . -}}
{{- $groups = append $groups (trimPrefix "group:" .) -}}
{{- else -}}
{{- $users = append $users . -}}
{{- end -}}
{{- end -}}
(
{{- if $users }}request.userInfo.username.matches({{ include "handsoff.cel.globs" $users }}){{ else }}false{{ end -}}
{{- if $groups }} || (has(request.userInfo.groups) && request.userInfo.groups.exists(g, g.matches({{ include "handsoff.cel.globs" $groups }}))){{ end -}}
)
{{- end -}}

{{/*
Returns JSON with three CEL expressions. `judged` selects the requests that are sent to handsoff at all. Of those,
`mayWait` selects the ones for the entry that uses webhook.failurePolicy, and `neverWaits` the ones for the entry that
always fails open.
*/}}
{{- define "handsoff.cel" -}}
{{- $builtIn := .Files.Get "files/actors.json" | fromJson -}}
{{- $actors := .Values.policy.actors | default dict -}}
{{- $name := include "handsoff.fullname" . -}}
{{- $managers := $actors.managers | default list -}}
{{- range .Values.policy.hubs -}}
{{- $managers = concat $managers .identities -}}
{{- end -}}

{{- $account := "request.userInfo.username.startsWith('system:serviceaccount:')" -}}
{{- $extra := "(has(request.userInfo.extra) && 'authentication.kubernetes.io/%s' in request.userInfo.extra)" -}}
{{- $podBound := printf "(%s && %s)" $account (printf $extra "pod-name") -}}
{{- /* Neither bound to a pod nor requested through the API: a legacy token if there is a UID, else impersonation. */ -}}
{{- $bare := printf "(%s && !%s && !%s)" $account (printf $extra "pod-name") (printf $extra "credential-id") -}}
{{- $impersonated := printf "(%s && !(has(request.userInfo.uid) && request.userInfo.uid != ''))" $bare -}}
{{- $kubectl := "(has(request.options) && request.options != null && has(request.options.fieldManager) && request.options.fieldManager.matches('^kubectl|(^|[^a-zA-Z])[mM][cC][pP]([^a-zA-Z]|$)'))" -}}
{{- $named := printf "(%s || (%s && %s))" (include "handsoff.cel.listed" (concat $builtIn.people ($actors.people | default list))) $impersonated $kubectl -}}
{{- $controller := printf "(%s || (%s && !%s))" (include "handsoff.cel.listed" $builtIn.controllers) (include "handsoff.cel.listed" $builtIn.controllerManager) $podBound -}}
{{- $passes := printf "(!%s && (%s || (%s && !%s)))" $named (include "handsoff.cel.listed" $managers) $controller $impersonated -}}
{{- $listedMachine := include "handsoff.cel.listed" (concat ($actors.exempt | default list) ($actors.automation | default list)) -}}
{{- $likelyUser := printf "(!%s && %s && !%s)" $kubectl (include "handsoff.cel.listed" $builtIn.likelyMachines) (include "handsoff.cel.listed" $builtIn.unlikelyMachines) -}}
{{- $likelyAccount := printf "(!%s && (%s || %s))" $kubectl $bare (include "handsoff.cel.listed" $builtIn.platformAccounts) -}}
{{- $machine := printf "(%s || %s || %s || %s)" $listedMachine $podBound $impersonated $likelyUser -}}
{{- /* For an impersonated controller or a likely machine's account, the class depends on the object. Their status writes are sent too, but never wait. */ -}}
{{- $mayBePerson := printf "(%s || (%s && %s) || !%s)" $named $impersonated $controller $machine -}}
{{- $person := printf "(%s || !(%s || %s))" $named $machine $likelyAccount -}}

{{- $subresource := "(has(request.subResource) ? request.subResource : '')" -}}
{{- /* Deleting a pause resumes its managers, so that is recorded whoever does it. */ -}}
{{- $endsPause := "(request.operation == 'DELETE' && request.resource.group == 'handsoff.dev' && request.resource.resource.endsWith('pauses'))" -}}
{{- /* So is a change of the policy. */ -}}
{{- $isPolicy := printf "(request.resource.resource == 'configmaps' && has(request.name) && request.name == '%s-policy' && request.namespace == '%s')" $name .Release.Namespace -}}
{{- $judged := list
  (printf "(!%s || %s || %s)" $passes $endsPause $isPolicy)
  (printf "request.userInfo.username != 'system:serviceaccount:%s:%s'" .Release.Namespace $name)
  "!(request.resource.group in ['coordination.k8s.io', 'events.k8s.io', 'authentication.k8s.io', 'authorization.k8s.io'])"
  "!(request.resource.group == '' && request.resource.resource == 'events')"
  "!(request.resource.group == 'certificates.k8s.io' && request.resource.resource in ['certificatesigningrequests', 'podcertificaterequests'])"
  (printf "!(request.operation == 'CREATE' && %s != '')" $subresource)
  (printf "(%s != 'status' || %s || %s)" $subresource $kubectl $mayBePerson)
-}}
{{- $ours := printf "((has(request.namespace) && request.namespace == '%s') || (has(request.name) && !has(request.namespace) && (request.name == '%s' || request.name.startsWith('%s-') || request.name.endsWith('.handsoff.dev'))))" .Release.Namespace $name $name -}}
{{- $mayWait := printf "(%s && !%s && !%s && !(%s && %s))" $person $podBound $ours $endsPause $passes -}}
{{- dict "judged" (join " && " $judged) "mayWait" $mayWait "neverWaits" (printf "!%s" $mayWait) | toJson -}}
{{- end -}}
