output: /workspace/runs/first
device: cuda # without a working GPU, exit 69 instead of falling back to the CPU
train:
  batch_size: 16 # the global batch size, across all ranks; it must give each of up to 16 GPUs a sample
data:
  datasets:
    - path: /workspace/Task04_Hippocampus
