# Two nodes of four GPUs. For more nodes, change the three numbers that are 2.
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: trainer # the Service's name
      containers:
        - name: trainer
          env:
            - {name: TRAINER_INIT_NODES, value: "2"}
            - {name: TRAINER_INIT_PROCS, value: auto}
            - {name: MASTER_ADDR, value: trainer-0.trainer}
          resources:
            requests: {cpu: 32, memory: 128Gi}
            limits: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
