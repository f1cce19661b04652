# A 2D U-Net for folders of images and masks. It trains within ten minutes on two CPU cores.
output: ../runs/ultrasound
data:
  datasets:
    - path: ../../shared/data/ultrasound2d
  spacing: [2, 2] # half the resolution
model:
  features: [16, 32, 64, 128, 128, 128]
train:
  steps: 1000
  batch_size: 2
  patch_size: [256, 256]
# The probe is at the top of an ultrasound image, so flip only horizontally and keep rotations small.
augment:
  mirror_axes: [x]
  rotate_degrees: 17
  zoom_range: [0.8, 1.2]
  blur: 0
  low_resolution: 0
  inverted_gamma: 0
