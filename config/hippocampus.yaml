# The Medical Segmentation Decathlon's Task04, in a few minutes on two CPU cores.
# Paths are relative to this file; name your copy with --set 'data.datasets[0].path=/data/Task04_Hippocampus'.
output: ../runs/hippocampus
data:
  datasets:
    - path: ../../shared/data/Task04_Hippocampus
  fold: 0
model:
  features: [16, 32, 64, 128]
train:
  steps: 750
  batch_size: 2
  patch_size: [40, 56, 40]
  optimizer: adamw
  learning_rate: 0.003
augment:
  mirror: 0 # a run this short does better when it need not learn the anatomy in all eight mirror images
