name: soak
on:
  workflow_dispatch:
    inputs:
      duration:
        description: How long, such as 60m or 72h
        default: 72h
permissions:
  contents: read
concurrency: soak
jobs:
  soak:
    # It needs Docker with NVIDIA's toolkit, Python with PyTorch, and sudo to mount the disk that it fills.
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 4680 # 78 hours; a self-hosted job may take 120
    env:
      DURATION: ${{ inputs.duration }}
    steps:
      - uses: actions/checkout@v4
      - run: make package FLAVOR=wheel
      - run: ci/gpu-check
      - run: make image FLAVOR=cuda121
      # The job's token lasts only a day, so the results also stay on the runner, and the verdict is in the log.
      - run: ci/soak --duration "$DURATION" --seed "$GITHUB_RUN_NUMBER" --output "$HOME/soak/$GITHUB_RUN_ID"
      - if: always()
        run: |
          cat "$HOME/soak/$GITHUB_RUN_ID"/*/verdict.txt >>"$GITHUB_STEP_SUMMARY"
          cp -r "$HOME/soak/$GITHUB_RUN_ID" results
      - if: always()
        uses: actions/upload-artifact@v4
        continue-on-error: true
        with:
          name: soak
          path: results
