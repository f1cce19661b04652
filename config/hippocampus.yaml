# A 3D U-Net for the Medical Segmentation Decathlon's Task04. It trains within ten minutes on two CPU cores.
# Paths are relative to this file. To use your copy, add --set 'data.datasets[0].path=/data/Task04_Hippocampus'.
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
# The default augmentation is meant for runs that are hundreds of times longer. This run is too short to overfit, or to
# learn all eight mirrored orientations, so its augmentation is lighter.
augment:
  mirror: 0
  rotate_degrees: 17
  zoom_range: [0.8, 1.2]
  blur: 0
  low_resolution: 0
  inverted_gamma: 0
