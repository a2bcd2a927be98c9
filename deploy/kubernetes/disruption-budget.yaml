apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: driftchain
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: driftchain}
