# kubectl apply -k k8s/multi-node
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainer
resources: [../one-gpu, service.yaml, network-policy.yaml]
patches:
  - path: job.yaml
  - path: claim.yaml
configMapGenerator:
  - name: trainer
    behavior: replace
    files: [config.yaml]
