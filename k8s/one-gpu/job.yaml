apiVersion: batch/v1
kind: Job
metadata:
  name: trainer
spec:
  backoffLimit: 10
  podReplacementPolicy: Failed # not while the old pod is still saving
  podFailurePolicy:
    rules: # the first that matches wins; any other code, such as 69 or 74, counts against backoffLimit
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore # stopped, with the work saved
        onExitCodes: {containerName: trainer, operator: In, values: [75]}
      - action: FailJob # another pod would end the same way
        onExitCodes: {containerName: trainer, operator: In, values: [64, 65, 70, 73, 78]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: trainer}
    spec:
      restartPolicy: Never # the init restarts what can be mended in place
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
            - {name: TRAINER_INIT_GRACE, value: 110s} # under terminationGracePeriodSeconds
            - {name: HOME, value: /tmp} # for CUDA's compiled kernels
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
