apiVersion: apps/v1
kind: Deployment
metadata:
  name: driftchain
spec:
  # One replica owns each model. The others follow it, score with it, and can take over.
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # These would add DRIFTCHAIN_* variables that are not settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: driftchain}
      initContainers:
        # numba needs a cache that it can write, compiled for this node's CPU. Doing it here keeps it out of a takeover.
        - name: compile
          image: driftchain
          command: [sh, -c]
          args: ["cp -r /var/cache/driftchain/* /cache && driftchain demo --seconds 0 --metrics-port 0 --report /dev/null"]
          env: &env
            - {name: NUMBA_CACHE_DIR, value: /cache}
            - {name: DRIFTCHAIN_SCRATCH, value: /scratch}
          resources: &resources
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      containers:
        - name: driftchain
          image: driftchain
          args: [serve, --config, /etc/driftchain/driftchain.toml]
          env: *env
          envFrom:
            - secretRef: {name: driftchain}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: api, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The API's own, which passes for as long as the pod can score, with or without Kafka.
          readinessProbe:
            httpGet: {path: /readyz, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          # Calls can still come for a moment after the pod has left the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources: *resources
          securityContext: *confined
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: scratch, mountPath: /scratch}
            - {name: config, mountPath: /etc/driftchain, readOnly: true}
      volumes:
        - name: cache
          emptyDir: {sizeLimit: 256Mi}
        # A cache of the waiting events. It has no sizeLimit, which would evict the pod and not show as a full disk.
        - name: scratch
          emptyDir: {}
        - name: config
          configMap: {name: driftchain}
