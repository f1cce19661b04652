# make            build/FLAVOR/bin/{trainer,trainer-init}
# make demo       train on generated scans for about a minute
# make test       unit and end-to-end tests, and those against timm, nnU-Net and MONAI
# make bench      our speed and memory beside MONAI's, nnU-Net's and timm's; ROWS="step ..." picks some
# make bench-quality   our default config's Dice beside nnU-Net's, over time; DATASETS="HeadNeck ..." picks some
# make package    a relocatable tarball under dist/; FLAVOR=wheel builds it for the PyTorch that $PYTHON has
# make image      the image trainer:FLAVOR
# Each installs what it needs into a cache outside the checkout; see docs/building.md.

FLAVOR ?= cpu
BUILD := build/$(FLAVOR)

.PHONY: all demo test package image lint bench bench-quality clean

all:
	@toolchain/build $(FLAVOR)

demo: all
	rm -rf build/demo
	$(BUILD)/bin/trainer-init -- $(BUILD)/bin/trainer demo build/demo

test:
	@toolchain/build $(FLAVOR) all unit_tests
	@"$$(toolchain/prefix cpu)/bin/ctest" --test-dir $(BUILD) --output-on-failure --parallel 2 --progress
	@TRAINER_BIN=$(BUILD)/bin "$$(toolchain/prefix python)/bin/pytest" --numprocesses 2 --dist worksteal tests/e2e tests/entrypoint
	@TRAINER_BIN=$(BUILD)/bin "$$(toolchain/prefix peers)/bin/pytest" tests/peers --ignore-glob 'tests/peers/test_nnunet*'

package:
	@docker/gather $(FLAVOR)
	@docker/package $(FLAVOR)

image: package
	@docker/build-image $(FLAVOR)

lint:
	@ci/lint

bench:
	@toolchain/build cpu all bench_probe
	@"$$(toolchain/prefix bench)/bin/python" -m bench.table $(ROWS)

bench-quality: all
	@"$$(toolchain/prefix bench)/bin/python" -m bench.quality $(DATASETS)

clean:
	rm -rf build dist
