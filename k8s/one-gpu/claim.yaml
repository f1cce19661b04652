# Holds the dataset and the output folder.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainer
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 200Gi}
