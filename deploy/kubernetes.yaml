# For the Dask operator; see docs/cluster.md. It needs the secrets dsom-tls and dsom-s3.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dsom
spec:
  scheduler:
    spec:
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: &volumes [{name: tls, secret: {secretName: dsom-tls}}]
      containers:
        - name: scheduler
          image: &image dsom:0.3.0
          args: [dask, scheduler, --protocol, tls, --port, "8786",
                 --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          ports: [{name: tcp-comm, containerPort: 8786, protocol: TCP}]
          envFrom: &storage [{secretRef: {name: dsom-s3}}]
          volumeMounts: &mounts [{name: tls, mountPath: /tls, readOnly: true}]
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dsom, dask.org/component: scheduler}
      ports: [{name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}]
  worker:
    replicas: 4
    spec:
      securityContext: *user
      volumes: *volumes
      containers:
        - name: worker
          image: *image
          args: [dask, worker, "tls://dsom-scheduler:8786", --name, $(DASK_WORKER_NAME),
                 --nthreads, $(CPUS), --memory-limit, $(MEMORY),
                 --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          resources: {limits: {cpu: "4", memory: 16Gi}}
          env: # A worker is told its limits, since not every runtime lets it see its cgroup.
            - {name: CPUS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
            - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
          envFrom: *storage
          volumeMounts: *mounts
