#include <utility>
#include "convolution/algorithm.h"
#include "convolution/weight_matrix.h"

namespace trainer::convolution {
namespace {

// The offsets of a grid of voxels in a buffer that holds `block`, with `pitch` values for each voxel.
std::vector<int> offsets_in(const Block& block, std::int64_t pitch, const Int4& grid, const Int3& step) {
  std::vector<int> offsets;
  offsets.reserve(grid[0] * grid[1] * grid[2] * grid[3]);
  for (std::int64_t sample = 0; sample < grid[3]; ++sample) {
    for (std::int64_t z = 0; z < grid[2]; ++z) {
      for (std::int64_t y = 0; y < grid[1]; ++y) {
        const auto row = (((sample * block.size[2]) + (z * step[2])) * block.size[1]) + (y * step[1]);
        for (std::int64_t x = 0; x < grid[0]; ++x)
          offsets.push_back(static_cast<int>(((row * block.size[0]) + (x * step[0])) * pitch));
      }
    }
  }
  return offsets;
}

// The offsets of each channel of those voxels.
std::vector<int> with_channels(const std::vector<int>& voxels, std::int64_t channels) {
  std::vector<int> offsets;
  offsets.reserve(voxels.size() * channels);
  for (const int voxel : voxels) {
    for (int channel = 0; channel < channels; ++channel) offsets.push_back(voxel + channel);
  }
  return offsets;
}

void read_block(const Reader& from, const Block& block, float* buffer, std::int64_t pitch, const ParallelFor& team) {
  team(block.slices(), [&](std::int64_t first, std::int64_t end) {
    for (auto slice = first; slice < end; ++slice)
      from.read(block, slice, buffer + (slice * block.slice_size() * pitch), pitch);
  });
}

void write_block(const Writer& to, const Block& block, const float* buffer, std::int64_t pitch,
                 const ParallelFor& team) {
  team(block.slices(), [&](std::int64_t first, std::int64_t end) {
    for (auto slice = first; slice < end; ++slice)
      to.write(block, slice, buffer + (slice * block.slice_size() * pitch), pitch);
  });
}

// A layer has a fine side, over which the kernel moves by the stride, and a coarse side, with a voxel for each place of
// the kernel. A convolution goes down from fine to coarse and its gradient goes up. A transposed one does the reverse.
class Direct final : public Algorithm {
 public:
  Direct(const Layer& layer, const Cpu& cpu)
      : layer_(layer),
        cpu_(cpu),
        taps_(product(layer.kernel)),
        fine_(layer.is_transposed ? layer.outputs : layer.inputs),
        coarse_(layer.is_transposed ? layer.inputs : layer.outputs),
        downward_{.rows = fine_, .columns = coarse_, .row_step = taps_, .column_step = fine_ * taps_},
        blocks_(layer.is_transposed ? layer.input_shape : layer.output_shape(), voxels_in_block()) {
    for (int axis = 0; axis < 3; ++axis) padding_[axis] = layer.is_transposed ? 0 : layer.kernel[axis] / 2;
  }

  Int3 format() const override { return {}; }
  void pack(const float* weights, Pass pass, float* packed) const override;

  std::int64_t packed_size(Pass pass) const override {
    return taps_ * (goes_up(pass) ? coarse_ * padded(fine_) : fine_ * padded(coarse_));
  }

  void forward(const Reader& x, const float* packed, Writer& y) const override {
    layer_.is_transposed ? go_up(x, packed, y) : go_down(x, packed, y);
  }

  void backward(const Reader& x, const Reader& dy, const float* packed, Writer* dx, float* dweights) const override {
    if (dx != nullptr) layer_.is_transposed ? go_down(dy, packed, *dx) : go_up(dy, packed, *dx);
    if (dweights != nullptr) layer_.is_transposed ? correlate(dy, x, dweights) : correlate(x, dy, dweights);
  }

 private:
  // The fine voxels at one place within the stride, and the taps that reach them.
  struct Phase {
    Int3 place;
    std::vector<std::int64_t> taps;
    std::vector<Int3> sources;  // for each tap, how far away its coarse voxel is
  };

  bool goes_up(Pass pass) const { return (pass == Pass::forward) == layer_.is_transposed; }

  // Few channels leave room for many voxels in the cache, and many channels need enough to pay for the weights.
  std::int64_t voxels_in_block() const {
    return std::max<std::int64_t>((1 << 15) / ((product(layer_.stride) * padded(fine_)) + padded(coarse_)), 128);
  }

  Block under_kernel(const Block& coarse) const {
    Int3 after{};
    for (int axis = 0; axis < 3; ++axis) after[axis] = layer_.kernel[axis] - layer_.stride[axis] - padding_[axis];
    return coarse.scaled(layer_.stride, padding_, after);
  }

  // From a place of the kernel to each value under it.
  std::vector<int> kernel_offsets(const Block& fine) const {
    const auto [x, y, z] = layer_.kernel;
    return with_channels(offsets_in(fine, fine_, {x, y, z, 1}, {1, 1, 1}), fine_);
  }

  std::vector<Phase> phases() const;
  void multiply(const Product& product, const ParallelFor& team) const;
  void go_down(const Reader& from, const float* packed, Writer& to) const;
  void go_up(const Reader& from, const float* packed, Writer& to) const;
  void correlate(const Reader& fine, const Reader& coarse, float* dweights) const;

  Layer layer_;
  Cpu cpu_;
  std::int64_t taps_;
  std::int64_t fine_;  // channels
  std::int64_t coarse_;
  WeightMatrix downward_;
  Blocks blocks_;  // of the coarse side
  Int3 padding_{};
};

std::vector<Direct::Phase> Direct::phases() const {
  std::vector<Phase> all;
  for (std::int64_t i = 0; i < product(layer_.stride); ++i) {
    Phase& phase = all.emplace_back(place_of(layer_.stride, i));
    for (std::int64_t tap = 0; tap < taps_; ++tap) {
      Int3 source = place_of(layer_.kernel, tap);
      bool reaches = true;
      for (int axis = 0; axis < 3; ++axis) {
        const std::int64_t distance = phase.place[axis] + padding_[axis] - source[axis];
        reaches = reaches && distance % layer_.stride[axis] == 0;
        source[axis] = distance / layer_.stride[axis];
      }
      if (!reaches) continue;
      phase.taps.push_back(tap);
      phase.sources.push_back(source);
    }
  }
  return all;
}

// As (panel, tap, channel, 16). On the way up, the taps are in the order of their phases.
void Direct::pack(const float* weights, Pass pass, float* packed) const {
  const WeightMatrix matrix = goes_up(pass) ? downward_.transposed() : downward_;
  std::vector<std::int64_t> order;
  if (goes_up(pass)) {
    for (const Phase& phase : phases()) order.insert(order.end(), phase.taps.begin(), phase.taps.end());
  } else {
    for (std::int64_t tap = 0; tap < taps_; ++tap) order.push_back(tap);
  }
  cpu_.threads.parallel_for(matrix.panels() * matrix.rows, [&](std::int64_t first, std::int64_t end) {
    for (auto i = first; i < end; ++i) {
      const auto [index, row] = std::div(i, matrix.rows);
      for (std::int64_t tap = 0; tap < taps_; ++tap)
        matrix.gather(weights + order[tap], row, index,
                      packed + (((((index * taps_) + tap) * matrix.rows) + row) * panel));
    }
  });
}

// The team divides the panels.
void Direct::multiply(const Product& product, const ParallelFor& team) const {
  team(product.panels, [&](std::int64_t first, std::int64_t end) {
    Product part = product;
    part.b += first * product.b_panel_step;
    part.c += first * product.c_panel_step;
    part.panels = end - first;
    cpu_.kernels.multiply(part);
  });
}

void Direct::go_down(const Reader& from, const float* packed, Writer& to) const {
  to.expect(blocks_);
  cpu_.threads.share(blocks_, Order::any, [&](std::int64_t, Turns turns, const ParallelFor& team) {
    const Floats inputs(under_kernel(blocks_.largest()).count() * fine_);
    const Floats outputs(blocks_.largest().count() * padded(coarse_));
    const std::vector<int> output_rows = multiples(blocks_.largest().count(), padded(coarse_));
    while (const auto taken = turns.take()) {
      const Block& block = *taken;
      const Block fine = under_kernel(block);
      read_block(from, fine, inputs.data(), fine_, team);
      multiply({.a = inputs.data(),
                .a_rows = offsets_in(fine, fine_, block.size, layer_.stride).data(),
                .a_terms = kernel_offsets(fine).data(),
                .b = packed,
                .b_term_step = panel,
                .b_panel_step = taps_ * fine_ * panel,
                .c = outputs.data(),
                .c_rows = output_rows.data(),
                .c_panel_step = panel,
                .rows = block.count(),
                .terms = taps_ * fine_,
                .panels = downward_.panels()},
               team);
      write_block(to, block, outputs.data(), padded(coarse_), team);
    }
  });
}

// Each phase is a convolution of the coarse side with a few of the taps, so no output is written twice.
void Direct::go_up(const Reader& from, const float* packed, Writer& to) const {
  const std::vector<Phase> all_phases = phases();
  Int3 before{};
  Int3 after{};
  for (int axis = 0; axis < 3; ++axis) {
    before[axis] = (layer_.kernel[axis] - 1 - padding_[axis]) / layer_.stride[axis];
    after[axis] = (layer_.stride[axis] - 1 + padding_[axis]) / layer_.stride[axis];
  }
  const std::int64_t pitch = padded(fine_);
  to.expect(blocks_);
  cpu_.threads.share(blocks_, Order::any, [&](std::int64_t, Turns turns, const ParallelFor& team) {
    const Floats inputs(blocks_.largest().scaled({1, 1, 1}, before, after).count() * coarse_);
    const Floats outputs(blocks_.largest().scaled(layer_.stride).count() * pitch);
    while (const auto taken = turns.take()) {
      const Block& block = *taken;
      const Block coarse = block.scaled({1, 1, 1}, before, after);
      const Block fine = block.scaled(layer_.stride);
      read_block(from, coarse, inputs.data(), coarse_, team);
      const std::vector<int> input_rows = offsets_in(coarse, coarse_, block.size, {1, 1, 1});
      const std::vector<int> output_rows = offsets_in(fine, pitch, block.size, layer_.stride);
      const float* weights = packed;
      for (const Phase& phase : all_phases) {
        std::vector<int> sources;
        for (const auto [x, y, z] : phase.sources)
          sources.push_back(static_cast<int>(coarse.offset({x + before[0], y + before[1], z + before[2]}) * coarse_));
        const std::vector<int> terms = with_channels(sources, coarse_);
        multiply({.a = inputs.data(),
                  .a_rows = input_rows.data(),
                  .a_terms = terms.data(),
                  .b = std::exchange(weights, weights + (terms.size() * panel)),
                  .b_term_step = panel,
                  .b_panel_step = taps_ * coarse_ * panel,
                  .c = outputs.data() + (fine.offset(phase.place) * pitch),
                  .c_rows = output_rows.data(),
                  .c_panel_step = panel,
                  .rows = block.count(),
                  .terms = std::ssize(terms),
                  .panels = pitch / panel},
                 team);
      }
      write_block(to, fine, outputs.data(), pitch, team);
    }
  });
}

// The product of go_down() with its two tables swapped.
void Direct::correlate(const Reader& fine_side, const Reader& coarse_side, float* dweights) const {
  const std::int64_t rows = taps_ * fine_;
  const std::vector<int> sum_rows = multiples(rows, panel);
  std::vector<Floats> sums(cpu_.threads.runs_for(blocks_));
  cpu_.threads.share(blocks_, Order::fixed, [&](std::int64_t run, Turns turns, const ParallelFor& team) {
    sums[run] = Floats(downward_.panels() * rows * panel);
    const Floats fine_values(under_kernel(blocks_.largest()).count() * fine_);
    const Floats coarse_values(blocks_.largest().count() * padded(coarse_));
    while (const auto taken = turns.take()) {
      const Block& block = *taken;
      const Block fine = under_kernel(block);
      read_block(fine_side, fine, fine_values.data(), fine_, team);
      read_block(coarse_side, block, coarse_values.data(), padded(coarse_), team);
      multiply({.a = fine_values.data(),
                .a_rows = kernel_offsets(fine).data(),
                .a_terms = offsets_in(fine, fine_, block.size, layer_.stride).data(),
                .b = coarse_values.data(),
                .b_term_step = padded(coarse_),
                .b_panel_step = panel,
                .c = sums[run].data(),
                .c_rows = sum_rows.data(),
                .c_panel_step = rows * panel,
                .rows = rows,
                .terms = block.count(),
                .panels = downward_.panels(),
                .adds = !turns.is_first()},
               team);
    }
  });
  cpu_.threads.parallel_for(downward_.panels(), [&](std::int64_t first, std::int64_t end) {
    for (auto index = first; index < end; ++index) {
      add_runs(sums, index * rows * panel, rows * panel);
      for (std::int64_t row = 0; row < fine_; ++row) {
        for (std::int64_t tap = 0; tap < taps_; ++tap)
          downward_.scatter(sums[0].data() + (((index * rows) + (tap * fine_) + row) * panel), row, index,
                            dweights + tap);
      }
    }
  });
}

}  // namespace

std::unique_ptr<Algorithm> direct(const Layer& layer, const Cpu& cpu) { return std::make_unique<Direct>(layer, cpu); }

}  // namespace trainer::convolution
