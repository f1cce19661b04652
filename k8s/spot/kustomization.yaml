# kubectl apply -k k8s/spot
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainer
resources: [../one-gpu]
patches:
  - path: job.yaml
  - patch: |
      {$patch: delete, apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: trainer}}
configMapGenerator:
  - name: trainer
    behavior: replace
    files: [config.yaml]
