apiVersion: v2
name: handsoff
description: Warns on or denies hand edits to objects that Argo CD or Flux manages
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [gitops, argocd, flux, admission, audit]
