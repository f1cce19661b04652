# Two nodes with four GPUs each. To change the number of nodes, set completions, parallelism and TRAINER_INIT_NODES.
# To change the number of GPUs on each node, set TRAINER_INIT_PROCS and nvidia.com/gpu.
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
            - {name: TRAINER_INIT_PROCS, value: "4"} # not auto, so that a node that has lost a GPU exits 69
            - {name: MASTER_ADDR, value: trainer-0.trainer}
          resources:
            requests: {cpu: 32, memory: 128Gi}
            limits: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4}
