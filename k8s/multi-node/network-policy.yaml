# The ranks do not authenticate connections, so allow traffic only from the job's own pods.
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
