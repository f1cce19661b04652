# kubectl apply -k k8s/one-gpu
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainer
resources: [namespace.yaml, claim.yaml, job.yaml]
configMapGenerator:
  - name: trainer
    files: [config.yaml]
images:
  - name: trainer
    newName: trainer # where you have pushed it
    newTag: cuda121
