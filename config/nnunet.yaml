# An nnU-Net v2 folder. Its channels, regions and ignore label come from dataset.json, and its folds from
# splits_final.json. Train each fold with --set data.fold=1 --set output=../runs/brats/fold_1, and so on.
output: ../runs/brats/fold_0
data:
  datasets:
    - path: /data/nnUNet_raw/Dataset137_BraTS2021
  fold: 0
  cache: ../runs/brats/cache # shared by the folds
model:
  encoder: residual
validation:
  mirror: true
