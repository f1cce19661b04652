# The ranks trust whoever connects to them, so only they may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trainer
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: trainer}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: trainer}
