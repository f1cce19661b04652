apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: trainer
spec:
  accessModes: [ReadWriteMany] # every node reads the data and the preprocessed cases
