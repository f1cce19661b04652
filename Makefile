# make            build/FLAVOR/bin/{trainer,trainer-init}
# make dev        the same, but the source files that you have changed are compiled apart, so each rebuilds in seconds
# make demo       train on generated scans for about a minute
# make test       unit and end-to-end tests, and those against timm, nnU-Net and MONAI
# make unit       the unit tests; K=PATTERN picks some by name
# make e2e        the end-to-end tests; K=EXPRESSION picks some, as pytest -k does
# make bench      our speed and memory beside MONAI's, nnU-Net's and timm's; ROWS="step ..." picks some
# make bench-quality   the default config's Dice on real data, for two folds and two seeds; DATASETS="HeadNeck ..." picks some
# make package    a relocatable tarball under dist/; FLAVOR=wheel builds it for the PyTorch that $PYTHON has
# make wheels     the wheels trainer-client and trainer-init under dist/
# make image      the image trainer:FLAVOR
# Each installs what it needs into a cache outside the checkout; see docs/building.md.

FLAVOR ?= cpu
BUILD := build/$(FLAVOR)

.NOTPARALLEL:
.PHONY: all dev demo unit e2e test package wheels image lint bench bench-quality clean

all:
	@toolchain/build $(FLAVOR)

demo: all
	rm -rf build/demo
	$(BUILD)/bin/trainer-init -- $(BUILD)/bin/trainer demo build/demo

dev:
	@APART="$$(git ls-files --modified --others --exclude-standard 'src/*.cpp' | sort -u | paste -sd ';')" toolchain/build $(FLAVOR)

unit:
	@toolchain/build $(FLAVOR) all unit_tests
	@"$$(toolchain/prefix cpu)/bin/ctest" --test-dir $(BUILD) --output-on-failure --parallel 2 --progress --no-tests=error -R '$(or $(K),.)'

e2e:
	@toolchain/build $(FLAVOR) all unit_tests
	@TRAINER_BIN=$(BUILD)/bin "$$(toolchain/prefix python)/bin/pytest" --numprocesses 2 --dist worksteal tests/e2e tests/entrypoint -k '$(K)'

# The peers' tests run in two halves at once, since each keeps about one core busy.
test: unit e2e
	@export TRAINER_BIN=$(BUILD)/bin; pytest=$$(toolchain/prefix peers)/bin/pytest || exit; \
	"$$pytest" tests/peers/test_dicom*.py & dicom=$$!; \
	"$$pytest" tests/peers --ignore-glob 'tests/peers/test_nnunet*' --ignore-glob 'tests/peers/test_dicom*'; others=$$?; \
	wait $$dicom && exit $$others

package:
	@docker/gather $(FLAVOR)
	@docker/package $(FLAVOR)

wheels:
	rm -f dist/trainer_*.whl
	@"$$(toolchain/prefix cpu)/bin/python" -m pip wheel --no-deps --wheel-dir dist . python/init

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
