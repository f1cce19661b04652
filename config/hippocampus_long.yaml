# A longer version of hippocampus.yaml, which trains within twenty minutes on two CPU cores with bf16.
# Validation keeps only the largest connected component of each class.
output: ../runs/hippocampus_long
data:
  datasets:
    - path: ../../shared/data/Task04_Hippocampus
  fold: 0
model:
  features: [16, 32, 64, 128]
train:
  steps: 4500
  batch_size: 2
  patch_size: [40, 56, 40]
  optimizer: adamw
  learning_rate: 0.003
augment:
  mirror: 0
  rotate_degrees: 17
  zoom_range: [0.8, 1.2]
  blur: 0
  low_resolution: 0
  inverted_gamma: 0
validation:
  largest_component: [all]
