{{/*
Takes a path in optional notation, and then field names. Gives CEL that is true if the map at that path is unchanged,
but for those fields.
*/}}
{{- define "handsoff.cel.sameBut" -}}
{{- $new := ternary "object" (printf "object%s.orValue({})" (first .)) (empty (first .)) -}}
{{- $old := $new | replace "object" "oldObject" -}}
{{- $free := rest . | toJson -}}
{{- printf "%s.all(k, k in %s || (k in %s && %s[k] == %s[k])) && %s.all(k, k in %s || k in %s)" $new $free $old $old $new $old $free $new -}}
{{- end -}}

{{- define "handsoff.policy.controller" }}
{{- $mark := "handsoff.dev/pause" }}
{{- $reconcile := "fluxcd.controlplane.io/reconcile" }}
matchConstraints:
  resourceRules:
    - apiGroups: [argoproj.io, kustomize.toolkit.fluxcd.io, helm.toolkit.fluxcd.io, source.toolkit.fluxcd.io, fluxcd.controlplane.io]
      resources: ["*"]
      operations: [UPDATE]
matchConditions:
  - {name: the-controller, expression: "request.userInfo.username == '{{ include "handsoff.controllerUser" . }}'"}
variables:
  # The field manager still shows whose pause it is after somebody has removed the mark.
  - name: wasMarked
    expression: >-
      oldObject.metadata.?annotations[?'{{ $mark }}'].hasValue()
      || oldObject.metadata.?managedFields.orValue([]).exists(entry, entry.manager == 'handsoff')
  - {name: isMarked, expression: "object.metadata.?annotations[?'{{ $mark }}'].hasValue()"}
  # Whether the old and the new object are paused by a switch of their own.
  - name: paused
    expression: >-
      [oldObject, object].map(it, it.?spec.?suspend.orValue(false) == true
      || it.?spec.?syncPolicy.?automated.?enabled.orValue(true) == false
      || it.metadata.?annotations[?'{{ $reconcile }}'].orValue('').lowerAscii() == 'disabled')
  - name: otherWindows
    expression: >-
      [oldObject, object].map(it, it.?spec.?syncWindows.orValue([]).filter(window,
      !(window.?kind.orValue('') == 'deny' && window.?schedule.orValue('') == '* * * * *' && window.?duration.orValue('') == '61m'
      && size(window.?applications.orValue([])) == 1
      && window.all(k, k in ['kind', 'schedule', 'duration', 'applications', 'description']))))
validations:
  {{- $same := list
    (list "" "metadata" "spec" "status")
    (list ".?status" "operationState")
    (list ".?status.?operationState" "phase")
    (list ".?metadata" "annotations" "managedFields" "resourceVersion" "generation")
    (list ".?metadata.?annotations" $mark $reconcile "argocd.argoproj.io/refresh" "reconcile.fluxcd.io/requestedAt" "kustomize.toolkit.fluxcd.io/checksum")
    (list ".?spec" "suspend" "syncPolicy" "syncWindows")
    (list ".?spec.?syncPolicy" "automated")
    (list ".?spec.?syncPolicy.?automated" "enabled")
  }}
  {{- range $same }}
  - expression: {{ include "handsoff.cel.sameBut" . | toJson }}
    message: handsoff's controller may change only the fields that pause a manager
    reason: Forbidden
  {{- end }}
  - expression: >-
      variables.otherWindows[0] == variables.otherWindows[1]
      && object.?spec.?syncPolicy.?automated.hasValue() == oldObject.?spec.?syncPolicy.?automated.hasValue()
      && object.?status.?operationState.?phase.orValue('') in [oldObject.?status.?operationState.?phase.orValue(''), dyn('Terminating')]
      && (request.resource.group != 'source.toolkit.fluxcd.io' || object.spec == oldObject.spec)
    message: handsoff's controller may change only the fields that pause a manager
    reason: Forbidden
  - expression: "variables.wasMarked || !variables.paused[0] || (variables.paused[1] && !variables.isMarked)"
    message: handsoff's controller may not take over or end a pause that somebody else made
    reason: Forbidden
{{- end }}

{{- define "handsoff.policy.uninstall" }}
matchConstraints:
  resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      resourceNames: [{{ include "handsoff.fullname" . }}-controller]
      operations: [DELETE]
validations:
  - expression: "!oldObject.metadata.?annotations[?'handsoff.dev/paused'].hasValue()"
    messageExpression: >-
      'these stay paused without the controller, until you resume them by hand: '
      + oldObject.metadata.annotations['handsoff.dev/paused']
{{- end }}

{{- if include "handsoff.hasController" . }}
{{ include "handsoff.admissionPolicy" (list . "-controller" "Deny" (include "handsoff.policy.controller" .)) }}
{{ include "handsoff.admissionPolicy" (list . "-still-paused" "Warn" (include "handsoff.policy.uninstall" .)) }}
{{- end }}
