name: images
on:
  push:
    branches: [main]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        flavor: [cpu, cuda121, cuda129]
    env:
      FLAVOR: ${{ matrix.flavor }}
    steps:
      - uses: actions/checkout@v4
      - name: Make room for CUDA's libraries
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/hostedtoolcache
      - name: Build from source
        run: >-
          docker build --tag "trainer:$FLAVOR" --build-arg "FLAVOR=$FLAVOR"
          --build-arg "BASE=$(docker/base-image "$FLAVOR")" --build-arg "REVISION=$GITHUB_SHA"
          --build-arg "VERSION=$(sed -n 's/^project(trainer VERSION \([^ ]*\).*/\1/p' CMakeLists.txt)" .
          && docker builder prune --force
      - name: Test it
        run: >-
          sudo --preserve-env=FLAVOR "$(toolchain/prefix python)/bin/pytest"
          tests/container/test_contents.py tests/container/test_image.py -k 'not tarball'
