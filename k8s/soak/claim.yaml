# The soak test fills this volume completely, so it must be a separate file system, not a folder on the node's disk.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainer-soak
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 16Gi}
