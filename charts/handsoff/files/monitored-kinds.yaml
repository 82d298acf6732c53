# What the monitor may read, beside the managers and `monitor.extraKinds`.
- {apiGroups: [""], resources: [configmaps, limitranges, persistentvolumeclaims, resourcequotas, serviceaccounts, services]}
- {apiGroups: [apps], resources: [daemonsets, deployments, statefulsets]}
- {apiGroups: [batch], resources: [cronjobs, jobs]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers]}
- {apiGroups: [policy], resources: [poddisruptionbudgets]}
- {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [clusterrolebindings, clusterroles, rolebindings, roles]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]}
- {apiGroups: [source.toolkit.fluxcd.io], resources: [buckets, gitrepositories, helmrepositories, ocirepositories]}
