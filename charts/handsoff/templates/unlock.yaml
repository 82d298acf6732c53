{{- if include "handsoff.hasGuard" . }}
{{- $name := include "handsoff.fullname" . }}
{{- $unlocks := list "unlocks" "clusterunlocks" }}
{{- $requests := list "unlockrequests" "clusterunlockrequests" }}
{{- $pauses := list "pauses" "clusterpauses" }}
{{- $read := list "get" "list" "watch" }}
{{- $everything := list (concat $unlocks $requests $pauses) $read }}
{{- $asking := list (list $requests (list "create" "delete")) (list $pauses (list "patch")) $everything }}
{{- $roles := dict
  "unlocker" (append $asking (list $unlocks (list "create" "delete" "pause")))
  "unlock-granter" (append $asking (list $unlocks (list "create" "delete" "pause" "grant")))
  "approver" (list (list $requests (list "approve" "patch" "delete")) $everything)
  "viewer" (list $everything)
  "grantee" (list (list (concat $unlocks $requests) (list "deletecollection")) (list $pauses (list "patch")))
}}
{{- /* The installer decides who may unlock and approve. Seeing incidents and ending one's own unlock come with `view` and `edit`. */}}
{{- $aggregatedTo := dict "viewer" "view" "grantee" "edit" }}
{{- range $role, $rules := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-{{ $role }}
  labels:
    {{- include "handsoff.labels" $ | nindent 4 }}
    {{- with get $aggregatedTo $role }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
rules:
  {{- range $rules }}
  - apiGroups: [handsoff.dev]
    resources: {{ first . | toJson }}
    verbs: {{ last . | toJson }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* A pattern for the namespaces whose unlocks need an approval, or nothing. */}}
{{- define "handsoff.cel.approvalNamespaces" }}
{{- $approval := dig "approval" nil (.Values.policy.unlock | default dict) }}
{{- if kindIs "map" $approval }}
{{- $globs := list }}
{{- range $approval.namespaces | default (list "*") }}{{ $globs = append $globs (lower .) }}{{ end }}
{{- include "handsoff.cel.globs" $globs }}
{{- end }}
{{- end }}

{{- define "handsoff.policy.creator" }}
matchConstraints:
  resourceRules:
    - apiGroups: [handsoff.dev]
      resources: [unlocks, clusterunlocks, unlockrequests, clusterunlockrequests]
      operations: [CREATE]
variables:
  - {name: me, expression: request.userInfo.username}
  - {name: home, expression: "has(request.namespace) ? request.namespace : ''"}
  - {name: isRequest, expression: "request.resource.resource.endsWith('requests')"}
  - name: opensApproved
    expression: "!variables.isRequest && has(object.spec.approvedBy) && variables.me == '{{ include "handsoff.controllerUser" . }}'"
  - name: rights
    expression: >-
      authorizer.group('handsoff.dev').resource(variables.home == '' ? 'clusterunlocks' : 'unlocks')
      .namespace(variables.home).name(object.metadata.name)
validations:
  - expression: "variables.opensApproved || !has(object.spec.approvedBy)"
    message: spec.approvedBy is set by `handsoff approve`, on a request
    reason: Forbidden
  - expression: "variables.opensApproved || object.spec.user == variables.me || variables.rights.check('grant').allowed()"
    message: spec.user must be your own user name, unless you may `grant` unlocks
    reason: Forbidden
  - expression: >-
      variables.opensApproved || (has(object.spec.grantedBy) ? object.spec.grantedBy == variables.me
      : !variables.isRequest || object.spec.user == variables.me)
    message: spec.grantedBy must be your own user name, and a request for another person needs it
    reason: Forbidden
  {{- if include "handsoff.hasController" . }}
  - expression: "variables.opensApproved || !object.spec.?pause.orValue(false) || variables.rights.check('pause').allowed()"
    message: a pause needs the verb `pause` on unlocks
    reason: Forbidden
  - expression: >-
      variables.opensApproved || !object.spec.?pauseBeyondNamespace.orValue(false)
      || authorizer.group('handsoff.dev').resource(variables.home == '' ? 'clusterunlocks' : 'unlocks').check('pause').allowed()
    message: spec.pauseBeyondNamespace needs the verb `pause` on unlocks in all namespaces
  {{- else }}
  - expression: "!object.spec.?pause.orValue(false)"
    message: it cannot pause, because the controller is switched off
  {{- end }}
    reason: Forbidden
  {{- with include "handsoff.cel.approvalNamespaces" . }}
  {{- if not (include "handsoff.hasController" $) }}{{ fail "policy.unlock.approval needs controller.enabled" }}{{ end }}
  - expression: {{ printf "variables.opensApproved || variables.isRequest || (variables.home != '' && !variables.home.matches(%s))" . | toJson }}
    message: it needs approval by a second person; make an UnlockRequest, as `handsoff unlock` does
    reason: Forbidden
  {{- end }}
{{- end }}

{{- define "handsoff.policy.approver" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [handsoff.dev], resources: [unlockrequests, clusterunlockrequests], operations: [UPDATE]}
variables:
  - {name: approves, expression: "has(object.spec.approvedBy) && !has(oldObject.spec.approvedBy)"}
validations:
  - expression: "object.?status == oldObject.?status || request.userInfo.username == '{{ include "handsoff.controllerUser" . }}'"
    message: only the controller writes its status
    reason: Forbidden
  - expression: "!variables.approves || object.spec.approvedBy == request.userInfo.username"
    message: spec.approvedBy must be your own user name
    reason: Forbidden
  - expression: "!variables.approves || !(object.spec.approvedBy in [object.spec.user, object.spec.?grantedBy.orValue('')])"
    message: a second person must approve it
    reason: Forbidden
  - expression: "!variables.approves || authorizer.requestResource.check('approve').allowed()"
    message: approving needs the verb `approve` on unlock requests
    reason: Forbidden
  {{- with include "handsoff.cel.approvalNamespaces" . }}
  - expression: >-
      !variables.approves || !object.spec.?pause.orValue(false) || !has(object.metadata.namespace)
      || (oldObject.?status.?isSeen.orValue(false) && oldObject.status.frozen.namespaces.all(name, !name.matches({{ . }})
      || authorizer.group('handsoff.dev').resource('unlockrequests').namespace(name).name(object.metadata.name).check('approve').allowed()))
    message: approving a pause needs the verb `approve` in each namespace that it stops deployments to and that asks for approvals
    reason: Forbidden
  {{- end }}
{{- end }}

{{- define "handsoff.policy.grantee" }}
matchConstraints:
  resourceRules:
    - apiGroups: [handsoff.dev]
      resources: [unlocks, clusterunlocks, unlockrequests, clusterunlockrequests]
      operations: [DELETE]
validations:
  - expression: "oldObject.spec.user == request.userInfo.username || authorizer.requestResource.check('delete').allowed()"
    message: you may end only your own unlocks
    reason: Forbidden
{{- end }}

{{- define "handsoff.policy.pause" }}
matchConstraints:
  resourceRules:
    - {apiGroups: [handsoff.dev], resources: [pauses, clusterpauses], operations: [CREATE, UPDATE]}
matchConditions:
  - {name: not-the-controller, expression: "request.userInfo.username != '{{ include "handsoff.controllerUser" . }}'"}
validations:
  # The webhook's replicas note the writes that the unlock has covered.
  - expression: >-
      oldObject != null && (object.?status == oldObject.?status
      || (request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "handsoff.fullname" . }}'
      && {{ include "handsoff.cel.sameBut" (list ".?status" "writes") }}))
    message: only the controller makes pauses, and writes their status
    reason: Forbidden
  - expression: >-
      oldObject == null || oldObject.spec.unlock.spec.user == request.userInfo.username
      || authorizer.group('handsoff.dev').resource(request.resource.resource == 'pauses' ? 'unlocks' : 'clusterunlocks')
      .namespace(has(request.namespace) ? request.namespace : '').check('delete').allowed()
    message: you may end only your own pauses
    reason: Forbidden
  - expression: >-
      oldObject == null || !has(object.spec.resume) || object.spec.?resume == oldObject.spec.?resume
      || object.spec.resume.by == request.userInfo.username
    message: spec.resume.by must be your own user name
    reason: Forbidden
{{- end }}

{{- if include "handsoff.hasGuard" . }}
{{ include "handsoff.admissionPolicy" (list . "-unlock-creator" "Deny" (include "handsoff.policy.creator" .)) }}
{{ include "handsoff.admissionPolicy" (list . "-unlock-approver" "Deny" (include "handsoff.policy.approver" .)) }}
{{ include "handsoff.admissionPolicy" (list . "-unlock-grantee" "Deny" (include "handsoff.policy.grantee" .)) }}
{{ include "handsoff.admissionPolicy" (list . "-pause-writer" "Deny" (include "handsoff.policy.pause" .)) }}
{{- end }}
