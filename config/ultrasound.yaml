# Folders of 2D images and masks, with the default config. It trains within ten minutes on two CPU cores.
output: ../runs/ultrasound
data:
  datasets:
    - path: ../../shared/data/ultrasound2d
