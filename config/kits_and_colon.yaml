# One tumour model from KiTS and the Decathlon's Task10, as they were downloaded, with a head for malignancy.
output: ../runs/kits_and_colon
data:
  weighting: sqrt
  datasets:
    - path: /data/kits23
      labels: {tumor: tumour}
    # Kidneys are in these scans but not in their masks, so these cases teach nothing about kidneys or cysts.
    - path: /data/Task10_Colon
      labels: {1: tumour}
classification:
  target: case
  field: malignant # from kits23.json; the colon cases have none, and are not asked
  within: [tumour]
