# The test driver, one pod per node. The suite fills in each placeholder, and adds the namespace and the label of its run.
apiVersion: v1
kind: ServiceAccount
metadata: {name: driver}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: $name}
rules:
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, create]}
  # OpenShift admits a privileged pod only if its account may use this constraint. Elsewhere the rule grants nothing.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $name}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $name}
subjects: [{kind: ServiceAccount, name: driver, namespace: $name}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: driver}
spec:
  selector: {matchLabels: $labels}
  template:
    # Karpenter would otherwise remove a node under test whenever it looks idle.
    metadata: {labels: $labels, annotations: {karpenter.sh/do-not-disrupt: "true"}}
    spec:
      serviceAccountName: driver
      hostPID: $inspects # Only in the driver lane, which kills the driver under test.
      affinity: $affinity
      tolerations: $tolerations
      imagePullSecrets: $imagePullSecrets
      terminationGracePeriodSeconds: 10
      containers:
        - name: driver
          image: $image
          imagePullPolicy: IfNotPresent
          args: [--run, $run, --port, $port, --kubelet-dir, $kubelet_dir, --cdi-dir, $cdi_dir]
          securityContext: {privileged: true}
          resources: {requests: {cpu: 50m, memory: 64Mi}}
          # At the same paths as on the node, since the kubelet and the runtime are told where things are.
          volumeMounts:
            - {name: plugins, mountPath: $plugins_dir}
            - {name: registry, mountPath: $registry_dir}
            - {name: pod-resources, mountPath: $pod_resources_dir}
            - {name: cdi, mountPath: $cdi_dir}
      volumes:
        - {name: plugins, hostPath: {path: $plugins_dir, type: Directory}}
        - {name: registry, hostPath: {path: $registry_dir, type: Directory}}
        - {name: pod-resources, hostPath: {path: $pod_resources_dir, type: Directory}}
        - {name: cdi, hostPath: {path: $cdi_dir, type: DirectoryOrCreate}}
