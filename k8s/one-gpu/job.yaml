apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  backoffLimit: 10
  podReplacementPolicy: Failed # do not start a new pod while the old one is still saving
  podFailurePolicy:
    rules: # the first matching rule applies; any other exit code, such as 69 or 74, counts against backoffLimit
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore # the run was stopped on request, and saved a checkpoint
        onExitCodes: {containerName: trainer, operator: In, values: [75]}
      - action: FailJob # a new pod would fail in the same way
        onExitCodes: {containerName: trainer, operator: In, values: [64, 65, 70, 73, 78]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainer}
    spec:
      restartPolicy: Never # after a recoverable failure, the init restarts the trainer inside the pod
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: trainer
          args: [--config, /etc/trainer/config.yaml]
          env:
            - {name: TRAINER_INIT_GRACE, value: 110s} # keep this below terminationGracePeriodSeconds
            - {name: HOME, value: /tmp} # CUDA caches its compiled kernels here
          resources:
            requests: {cpu: 8, memory: 32Gi}
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/trainer, readOnly: true}
            - {name: workspace, mountPath: /workspace}
            - {name: shm, mountPath: /dev/shm}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: trainer}
        - name: workspace
          persistentVolumeClaim: {claimName: trainer}
        - name: shm # for staged checkpoints and NCCL; it counts against the memory limit
          emptyDir: {medium: Memory, sizeLimit: 4Gi}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
