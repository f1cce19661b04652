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
    newName: trainer # the name under which you pushed the image
    newTag: cuda121
