# A Prow job for the release gate, which takes its lanes from the lane files. Fill in the capitals.
periodics:
  - name: dra-conformance-gate
    interval: 24h
    labels:
      preset-dind-enabled: "true"
      preset-kind-volume-mounts: "true"
    decorate: true
    decoration_config:
      timeout: 90m
      grace_period: 5m # Time to delete the cluster and write the reports.
    extra_refs:
      - {org: YOUR-ORG, repo: dra-conformance, base_ref: main}
    spec:
      containers:
        - image: YOUR-KUBEKINS-IMAGE # With Docker, make, and Python 3.11.4 or later with venv.
          command: [runner.sh]
          args: [make, gate] # The reports go to $ARTIFACTS.
          env:
            - {name: KUBERNETES, value: "1.34"}
          securityContext: {privileged: true}
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {cpu: "2", memory: 6Gi}
