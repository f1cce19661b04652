# The soak fills this to the brim, so it must be a file system of its own, not a folder of the node's.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainer-soak
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 16Gi}
