output: /workspace/runs/first
device: cuda # without a working GPU, exit 69 instead of falling back to the CPU
data:
  datasets:
    - path: /workspace/Task04_Hippocampus
