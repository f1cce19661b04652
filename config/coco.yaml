# Which of COCO's 80 categories a picture shows. For Swin, add --set model.name=swin_tiny.
# To fine-tune, add --set init_from=/weights/model.safetensors, with a file of timm's for the same network.
output: ../runs/coco
data:
  datasets:
    - path: ../../shared/data/coco
model:
  name: vit_base
train:
  epochs: 30
  batch_size: 4 # for two CPU cores and a sample of the set
  accumulate: 2
  learning_rate: 0.0001
  schedule: cosine
