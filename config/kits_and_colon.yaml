# Trains one tumour model on two unmodified datasets, KiTS and the Decathlon's Task10, with a classification head that
# predicts malignancy.
output: ../runs/kits_and_colon
data:
  weighting: sqrt
  datasets:
    - path: /data/kits23
      labels: {tumor: tumour}
    # Partial labels: these scans show kidneys but their masks do not, so they add no loss for kidneys or cysts.
    - path: /data/Task10_Colon
      labels: {1: tumour}
classification:
  target: case
  field: malignant # from kits23.json; the colon cases lack this field, so they add no classification loss
  within: [tumour]
