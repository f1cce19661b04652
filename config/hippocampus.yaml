# The Medical Segmentation Decathlon's Task04, with the default config. It takes about ten minutes on two CPU cores.
# Paths are relative to this file. To use your copy, add --set 'data.datasets[0].path=/data/Task04_Hippocampus'.
output: ../runs/hippocampus
data:
  datasets:
    - path: ../../shared/data/Task04_Hippocampus
