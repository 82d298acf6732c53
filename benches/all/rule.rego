# The same rule for OPA: a manager passes, and a person's change to a listed object's spec gets a warning.
package system

main := {
	"apiVersion": "admission.k8s.io/v1",
	"kind": "AdmissionReview",
	"response": response,
}

request := input.request

response := {"uid": request.uid, "allowed": true} if {
	startswith(request.userInfo.username, "system:serviceaccount:argocd:")
} else := {"uid": request.uid, "allowed": true, "warnings": [warning]} if {
	manager := data.members[concat("/", [request.kind.group, request.kind.kind, request.namespace, request.name])]
	request.object.spec != request.oldObject.spec
	warning := concat("", [request.kind.kind, " ", request.namespace, "/", request.name, " is managed by ", manager])
} else := {"uid": request.uid, "allowed": true}
