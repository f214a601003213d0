# The test driver as an ordinary driver, with one plain device on each node, and from 1.34 one for each feature.
apiVersion: v1
kind: Namespace
metadata: {name: standalone-driver, labels: {pod-security.kubernetes.io/enforce: privileged}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: driver, namespace: standalone-driver}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: standalone-driver}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status], verbs: [update]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/driver], verbs: ["associated-node:update"]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: standalone-driver}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: standalone-driver}
subjects: [{kind: ServiceAccount, name: driver, namespace: standalone-driver}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: standalone.dra.test}
spec: {selectors: [{cel: {expression: 'device.driver == "standalone.dra.test"'}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: driver, namespace: standalone-driver}
spec:
  selector: {matchLabels: {app: standalone-driver}}
  template:
    metadata: {labels: {app: standalone-driver}}
    spec:
      serviceAccountName: driver
      containers:
        - name: driver
          image: localhost/dra-conformance-driver:kind # The suite's own image, which every kind node has.
          command: [python3, -m, dra_test_driver.standalone]
          args: [--name=standalone.dra.test, --node=$(NODE), --devices=1, --features]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {privileged: true}
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/plugins}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: cdi, mountPath: /var/run/cdi}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/plugins}}
        - {name: registry, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
