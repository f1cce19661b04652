# kubectl apply -k k8s/soak
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainer-soak # a separate namespace, so that this does not replace the Job from k8s/one-gpu
resources: [../one-gpu, claim.yaml]
patches:
  - path: job.yaml
images:
  - name: trainer-soak
    newName: trainer-soak # the name under which you pushed the image from docker/soak.Dockerfile
    newTag: cuda121
