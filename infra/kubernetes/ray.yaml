# A Ray cluster for thaw, for the KubeRay operator. The Secret `thaw` holds RAY_AUTH_TOKEN and the
# AWS variables: see docs/cluster.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: thaw
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        containers:
          - name: ray
            image: thaw:0.4.0
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: thaw, key: RAY_AUTH_TOKEN}}
            envFrom: [{secretRef: {name: thaw}}]
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: thaw:0.4.0
              env: # KubeRay's init container waits for the head with these, and gets no envFrom
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom: {secretKeyRef: {name: thaw, key: RAY_AUTH_TOKEN}}
              envFrom: [{secretRef: {name: thaw}}]
              resources:
                limits: {cpu: "8", memory: 32Gi} # for GPUs, add nvidia.com/gpu, and profile = "gpu"
