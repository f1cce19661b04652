# One to four nodes with four GPUs each. The job trains on the pods that run, and takes in each one that starts later.
# Keep completions and parallelism at the larger number of TRAINER_INIT_NODES.
apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  completions: 4
  parallelism: 4
  successPolicy: # a pod exits 0 only once the run has finished, so the Job need not wait for those that are pending
    rules: [{succeededCount: 1}]
  template:
    spec:
      subdomain: null # the pods find each other through the run's lease
      containers:
        - name: trainer
          env:
            - {name: TRAINER_INIT_NODES, value: "1:4"}
            - {name: MASTER_ADDR, $patch: delete}
