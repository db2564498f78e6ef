# A backtest as a Job. Its pod is the Spark driver, which starts the executors as pods, and it sends
# Ray's stages to the cluster of ray.yaml. Kubernetes reruns it if it fails, and it then goes on.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: thaw
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: thaw
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [create, get, list, watch, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: thaw
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: thaw}
subjects: [{kind: ServiceAccount, name: thaw}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: thaw
data:
  thaw.toml: |
    [resources]
    spark_master = "k8s://https://kubernetes.default.svc"
    ray_address = "http://thaw-head-svc:8265"
    spark_memory = "8g"

    [resources.spark_conf]
    "spark.authenticate" = true
    "spark.kubernetes.container.image" = "thaw:0.4.0"
    "spark.executor.instances" = 4
    "spark.executor.cores" = 4
    "spark.executor.memory" = "16g"
    "spark.executor.memoryOverhead" = "8g" # the Python workers live there
    "spark.kubernetes.executor.secretKeyRef.AWS_ACCESS_KEY_ID" = "thaw:AWS_ACCESS_KEY_ID"
    "spark.kubernetes.executor.secretKeyRef.AWS_SECRET_ACCESS_KEY" = "thaw:AWS_SECRET_ACCESS_KEY"
    "spark.kubernetes.executor.secretKeyRef.AWS_REGION" = "thaw:AWS_REGION"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: thaw-backtest
spec:
  backoffLimit: 2
  podFailurePolicy:
    rules: # status 2 is bad input, which a rerun does not mend
      - {action: FailJob, onExitCodes: {operator: In, values: [2]}}
  template:
    spec:
      serviceAccountName: thaw
      restartPolicy: Never
      containers:
        - name: thaw
          image: thaw:0.4.0
          args:
            - thaw
            - backtest
            - --interactions=s3://BUCKET/events
            - --items=s3://BUCKET/items.parquet
            - --out=s3://BUCKET/backtest
            - --config=/config/thaw.toml
            - --set=resources.spark_conf.spark.driver.host=$(POD_IP)
            - --set=resources.spark_conf.spark.kubernetes.driver.pod.name=$(POD_NAME)
            - --set=resources.spark_conf.spark.kubernetes.namespace=$(POD_NAMESPACE)
          env:
            - {name: RAY_AUTH_MODE, value: token}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          envFrom: [{secretRef: {name: thaw}}]
          volumeMounts: [{name: config, mountPath: /config}]
          resources:
            limits: {cpu: "2", memory: 16Gi}
      volumes: [{name: config, configMap: {name: thaw}}]
