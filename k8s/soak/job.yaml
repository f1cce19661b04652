apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  backoffLimit: 0 # a failure is the test's result, so do not retry
  template:
    spec:
      containers:
        - name: trainer
          image: trainer-soak
          args: [--duration, 72h, --volume, /soak, --output, /workspace/soak]
          volumeMounts:
            - {name: soak, mountPath: /soak}
      volumes:
        - name: soak
          persistentVolumeClaim: {claimName: trainer-soak}
