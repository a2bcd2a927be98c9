apiVersion: v1
kind: Service
metadata:
  name: driftchain
spec:
  # Only Prometheus calls the replicas, and it needs each of them, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
