apiVersion: v1
kind: Service
metadata:
  name: driftchain
spec:
  # Prometheus needs each of the replicas, ready or not.
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: driftchain-api
spec:
  ports:
    - {name: api, port: 8080, targetPort: api}
