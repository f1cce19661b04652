# kubectl apply -k k8s/elastic
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainer
resources: [../multi-node]
patches:
  - path: job.yaml
  - patch: "{$patch: delete, apiVersion: v1, kind: Service, metadata: {name: trainer}}"
configMapGenerator:
  - name: trainer
    behavior: replace
    files: [config.yaml]
