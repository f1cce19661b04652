# kubectl apply -k k8s/soak
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainer-soak # so that it replaces no Job of k8s/one-gpu
resources: [../one-gpu, claim.yaml]
patches:
  - path: job.yaml
images:
  - name: trainer-soak
    newName: trainer-soak # from docker/soak.Dockerfile, where you have pushed it
    newTag: cuda121
