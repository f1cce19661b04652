output: /workspace/runs/first
device: cuda # a node without a working GPU is then exit 69, not three slow days
train:
  batch_size: 16 # of all ranks together
data:
  datasets:
    - path: /workspace/Task04_Hippocampus
