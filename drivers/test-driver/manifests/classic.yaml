# What the driver's controller needs as well, on clusters that allocate the classic way.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $classic_name}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclasses, deviceclasses], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, update]}
  - {apiGroups: [resource.k8s.io], resources: [podschedulingcontexts], verbs: [list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, podschedulingcontexts/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $classic_name}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $classic_name}
subjects: [{kind: ServiceAccount, name: driver, namespace: $name}]
