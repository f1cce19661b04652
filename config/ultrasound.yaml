# Folders of 2D images and masks, with the default config.
output: ../runs/ultrasound
data:
  datasets:
    - path: ../../shared/data/ultrasound2d
