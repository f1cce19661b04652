#include "convolution/algorithm.h"
#include "convolution/weight_matrix.h"

// Winograd's convolution (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"), along all three axes. A
// tile of 4x4x4 outputs takes a product at 216 points, which is an eighth of the direct multiplications.
//
// A block of tiles is first transformed in the plane, slice by slice. That leaves an independent convolution along z at
// each point of the plane, whose transforms and products stay in the L1 cache. The results go back through the plane.
//
// The input's gradient is the same convolution of dy, with the kernel mirrored and transposed. The weights' gradient is
// taken for that mirrored convolution too, so both gradients share the transform of dy.
namespace trainer::convolution {
namespace {

// A block after the transform in the plane: (point, slice, tile, channel).
struct Planes {
  // The extra panel keeps the points from falling into the same sets of the cache.
  Planes(std::int64_t points, std::int64_t rows, std::int64_t channels)
      : pitch(padded(channels)), point_step((rows * pitch) + panel), values(points * point_step) {}

  float* at(std::int64_t point) const { return values.data() + (point * point_step); }

  std::int64_t pitch;
  std::int64_t point_step;
  Floats values;
};

// One of three buffers that each thread keeps, since a phase of a block is too short to allocate its own.
float* scratch(int slot, std::int64_t count) {
  thread_local std::array<std::pair<Floats, std::int64_t>, 3> buffers;
  auto& [values, capacity] = buffers.at(slot);
  if (count > capacity) buffers[slot] = {Floats(count), count};
  return values.data();
}

class Winograd final : public Algorithm {
 public:
  Winograd(const Layer& layer, const Int3& tile, const Cpu& cpu)
      : layer_(layer), cpu_(cpu), tile_(tile), blocks_(tiles(), tiles_in_block()) {
    for (int axis = 0; axis < 3; ++axis) {
      margin_[axis] = layer.kernel[axis] / 2;
      points_[axis] = tile[axis] + (2 * margin_[axis]);
    }
  }

  Int3 format() const override { return tile_; }
  void pack(const float* weights, Pass pass, float* packed) const override;

  std::int64_t packed_size(Pass /*pass*/) const override {
    return product(points_) * padded(layer_.inputs) * padded(layer_.outputs);
  }

  void forward(const Reader& x, const float* packed, Writer& y) const override {
    convolve({.from = x, .packed = packed, .to = &y, .to_channels = layer_.outputs});
  }

  void backward(const Reader& x, const Reader& dy, const float* packed, Writer* dx, float* dweights) const override {
    const std::vector<Floats> sums = convolve({.from = dy,
                                               .packed = packed,
                                               .to = dx,
                                               .to_channels = layer_.inputs,
                                               .x = dweights != nullptr ? &x : nullptr});
    if (dweights != nullptr) unpack(sums, dweights);
  }

 private:
  struct Job {
    const Reader& from;
    const float* packed;
    Writer* to;  // may be null
    std::int64_t to_channels;
    const Reader* x = nullptr;  // if the weights' gradient is wanted
  };

  // What a run of blocks holds.
  struct Buffers {
    Planes from;
    Planes to;  // first x, if the job has it
    std::vector<int> from_rows, to_rows, channels, weight_rows;
    float* sums;
  };

  Int4 tiles() const {
    Int4 count = layer_.input_shape;
    for (int axis = 0; axis < 3; ++axis) count[axis] = divide_up(count[axis], tile_[axis]);
    return count;
  }

  std::int64_t tiles_in_block() const { return tile_[2] == 1 ? 128 : 64; }
  std::int64_t plane_points() const { return points_[0] * points_[1]; }

  WeightMatrix matrix_of(Pass pass) const {
    const std::int64_t taps = product(layer_.kernel);
    const WeightMatrix matrix{layer_.inputs, layer_.outputs, taps, layer_.inputs * taps};
    return pass == Pass::forward ? matrix : matrix.transposed();
  }

  void transform_kernel(Matrix matrix, float* taps, float* points, std::int64_t point_step) const;
  void unpack(const std::vector<Floats>& sums, float* dweights) const;
  void to_planes(const Reader& from, Matrix matrix, const Block& tiles, const Planes& planes,
                 const ParallelFor& team) const;
  void from_planes(const Planes& planes, const Block& tiles, const Writer& to, const ParallelFor& team) const;
  void along_z(const Job& job, const Block& tiles, const Buffers& buffers, std::int64_t point, bool adds) const;
  std::vector<Floats> convolve(const Job& job) const;

  Layer layer_;
  Cpu cpu_;
  Int3 tile_;
  Blocks blocks_;  // of tiles
  Int3 margin_{};
  Int3 points_{};
};

constexpr std::int64_t square = panel * panel;

// Between (z, y, x) of the kernel and (y, x, z) of the points, for a square of weights.
void Winograd::transform_kernel(Matrix matrix, float* taps, float* points, std::int64_t point_step) const {
  const auto [kx, ky, kz] = layer_.kernel;
  const auto [px, py, pz] = points_;
  float* const rows = scratch(1, kz * ky * px * square);
  float* const planes = scratch(2, kz * py * px * square);
  struct Step {
    int axis;
    float* near;  // on the side of the taps
    Transform::Steps near_steps;
    float* far;
    Transform::Steps far_steps;
    std::int64_t length, count;
  };
  std::array steps{
      Step{0, taps, {square, kx * square, 0}, rows, {square, px * square, 0}, square, kz * ky},
      Step{1, rows, {px * square, ky * px * square, 0}, planes, {px * square, py * px * square, 0}, px * square, kz},
      Step{2, planes, {py * px * square, square, 0}, points, {point_step, pz * point_step, 0}, square, py * px}};
  if (matrix == Matrix::filter_adjoint) std::ranges::reverse(steps);
  for (Step step : steps) {
    if (matrix == Matrix::filter_adjoint) {
      std::swap(step.near, step.far);
      std::swap(step.near_steps, step.far_steps);
    }
    cpu_.kernels.transform(
        {matrix, tile_[step.axis], step.near, step.near_steps, step.far, step.far_steps, step.length, step.count});
  }
}

// As (point, panel, channel, 16).
void Winograd::pack(const float* weights, Pass pass, float* packed) const {
  const WeightMatrix matrix = matrix_of(pass);
  const std::int64_t taps = product(layer_.kernel);
  const std::int64_t row_panels = divide_up(matrix.rows, panel);
  const std::int64_t squares = matrix.panels() * row_panels;
  cpu_.threads.parallel_for(squares, [&](std::int64_t first, std::int64_t end) {
    float* const values = scratch(0, taps * square);
    for (auto i = first; i < end; ++i) {
      for (std::int64_t row = 0; row < panel; ++row) {
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          matrix.gather(weights + (pass == Pass::forward ? tap : taps - 1 - tap), (i % row_panels * panel) + row,
                        i / row_panels, values + (tap * square) + (row * panel));
        }
      }
      transform_kernel(Matrix::filter, values, packed + (i * square), squares * square);
    }
  });
}

void Winograd::unpack(const std::vector<Floats>& sums, float* dweights) const {
  const WeightMatrix matrix = matrix_of(Pass::backward);
  const std::int64_t taps = product(layer_.kernel);
  const std::int64_t row_panels = divide_up(matrix.rows, panel);
  const std::int64_t squares = matrix.panels() * row_panels;
  cpu_.threads.parallel_for(product(points_), [&](std::int64_t first, std::int64_t end) {
    add_runs(sums, first * squares * square, (end - first) * squares * square);
  });
  cpu_.threads.parallel_for(squares, [&](std::int64_t first, std::int64_t end) {
    float* const values = scratch(0, taps * square);
    for (auto i = first; i < end; ++i) {
      transform_kernel(Matrix::filter_adjoint, values, sums[0].data() + (i * square), squares * square);
      for (std::int64_t row = 0; row < panel; ++row) {
        for (std::int64_t tap = 0; tap < taps; ++tap) {
          matrix.scatter(values + (tap * square) + (row * panel), (i % row_panels * panel) + row, i / row_panels,
                         dweights + taps - 1 - tap);
        }
      }
    }
  });
}

void Winograd::to_planes(const Reader& from, Matrix matrix, const Block& tiles, const Planes& planes,
                         const ParallelFor& team) const {
  const Block block = matrix == Matrix::input ? tiles.scaled(tile_, margin_, margin_) : tiles.scaled(tile_);
  const std::int64_t pitch = planes.pitch;
  const std::int64_t row = tiles.size[0] * pitch;
  const std::int64_t half_step = (block.size[1] * row) + panel;
  team(block.slices(), [&](std::int64_t first, std::int64_t end) {
    float* const voxels = scratch(0, block.slice_size() * pitch);
    float* const half_done = scratch(1, points_[0] * half_step);  // (point of x, y, tile of x, channel)
    for (auto slice = first; slice < end; ++slice) {
      from.read(block, slice, voxels, pitch);
      cpu_.kernels.transform({.matrix = matrix,
                              .tile = tile_[0],
                              .from = voxels,
                              .from_steps = {pitch, tile_[0] * pitch, block.size[0] * pitch},
                              .to = half_done,
                              .to_steps = {half_step, pitch, row},
                              .length = pitch,
                              .inner = tiles.size[0],
                              .outer = block.size[1]});
      cpu_.kernels.transform({.matrix = matrix,
                              .tile = tile_[1],
                              .from = half_done,
                              .from_steps = {row, tile_[1] * row, half_step},
                              .to = planes.at(0) + (slice * tiles.size[1] * row),
                              .to_steps = {points_[0] * planes.point_step, row, planes.point_step},
                              .length = row,
                              .inner = tiles.size[1],
                              .outer = points_[0]});
    }
  });
}

void Winograd::from_planes(const Planes& planes, const Block& tiles, const Writer& to, const ParallelFor& team) const {
  const Block block = tiles.scaled(tile_);
  const std::int64_t pitch = planes.pitch;
  const std::int64_t row = tiles.size[0] * pitch;
  const std::int64_t half_step = (block.size[1] * row) + panel;
  team(block.slices(), [&](std::int64_t first, std::int64_t end) {
    float* const voxels = scratch(0, block.slice_size() * pitch);
    float* const half_done = scratch(1, points_[0] * half_step);
    for (auto slice = first; slice < end; ++slice) {
      cpu_.kernels.transform({.matrix = Matrix::output,
                              .tile = tile_[1],
                              .from = planes.at(0) + (slice * tiles.size[1] * row),
                              .from_steps = {points_[0] * planes.point_step, row, planes.point_step},
                              .to = half_done,
                              .to_steps = {row, tile_[1] * row, half_step},
                              .length = row,
                              .inner = tiles.size[1],
                              .outer = points_[0]});
      cpu_.kernels.transform({.matrix = Matrix::output,
                              .tile = tile_[0],
                              .from = half_done,
                              .from_steps = {half_step, pitch, row},
                              .to = voxels,
                              .to_steps = {pitch, tile_[0] * pitch, block.size[0] * pitch},
                              .length = pitch,
                              .inner = tiles.size[0],
                              .outer = block.size[1]});
      to.write(block, slice, voxels, pitch);
    }
  });
}

void Winograd::along_z(const Job& job, const Block& tiles, const Buffers& buffers, std::int64_t point,
                       bool adds) const {
  const std::int64_t from_pitch = buffers.from.pitch;
  const std::int64_t to_pitch = buffers.to.pitch;
  const std::int64_t from_step = (tiles.count() * from_pitch) + panel;
  const std::int64_t to_step = (tiles.count() * to_pitch) + panel;
  // Without a kernel along z, the planes are the operands as they are.
  const bool is_flat = tile_[2] == 1;
  float* const inputs = is_flat ? buffers.from.at(point) : scratch(0, points_[2] * from_step);
  float* const outputs = is_flat ? buffers.to.at(point) : scratch(1, points_[2] * to_step);
  const auto transform = [&](Matrix matrix, const Planes& planes, float* operands, std::int64_t operand_step) {
    const std::int64_t slice = tiles.slice_size() * planes.pitch;
    const std::int64_t depth = (tiles.size[2] * tile_[2]) + (matrix == Matrix::input ? 2 * margin_[2] : 0);
    const Transform::Steps in_planes{slice, tile_[2] * slice, depth * slice};
    const Transform::Steps in_operands{operand_step, slice, tiles.size[2] * slice};
    Transform t{matrix,      tile_[2], planes.at(point), in_planes,    operands,
                in_operands, slice,    tiles.size[2],    tiles.size[3]};
    if (matrix == Matrix::output)
      t = {matrix, t.tile, operands, in_operands, planes.at(point), in_planes, slice, t.inner, t.outer};
    if (!is_flat) cpu_.kernels.transform(t);
  };

  transform(Matrix::input, buffers.from, inputs, from_step);
  if (job.x != nullptr) transform(Matrix::output_adjoint, buffers.to, outputs, to_step);
  for (std::int64_t z = 0; z < points_[2]; ++z) {
    const std::int64_t first_weight = ((point * points_[2]) + z) * from_pitch * to_pitch;
    if (job.x != nullptr) {
      cpu_.kernels.multiply({.a = inputs + (z * from_step),
                             .a_rows = buffers.channels.data(),
                             .a_terms = buffers.from_rows.data(),
                             .b = outputs + (z * to_step),
                             .b_term_step = to_pitch,
                             .b_panel_step = panel,
                             .c = buffers.sums + first_weight,
                             .c_rows = buffers.weight_rows.data(),
                             .c_panel_step = from_pitch * panel,
                             .rows = from_pitch,
                             .terms = tiles.count(),
                             .panels = to_pitch / panel,
                             .adds = adds});
    }
    if (job.to == nullptr) continue;
    cpu_.kernels.multiply({.a = inputs + (z * from_step),
                           .a_rows = buffers.from_rows.data(),
                           .a_terms = buffers.channels.data(),
                           .b = job.packed + first_weight,
                           .b_term_step = panel,
                           .b_panel_step = from_pitch * panel,
                           .c = outputs + (z * to_step),
                           .c_rows = buffers.to_rows.data(),
                           .c_panel_step = panel,
                           .rows = tiles.count(),
                           .terms = job.from.channels(),
                           .panels = to_pitch / panel});
  }
  if (job.to != nullptr) transform(Matrix::output, buffers.to, outputs, to_step);
}

// Returns each run's sums for the weights' gradient, which are laid out like packed weights.
std::vector<Floats> Winograd::convolve(const Job& job) const {
  if (job.to != nullptr) job.to->expect(blocks_);
  const std::int64_t from_pitch = padded(job.from.channels());
  const std::int64_t to_pitch = padded(job.to_channels);
  const Block most = blocks_.largest();
  std::vector<Floats> sums(cpu_.threads.runs_for(blocks_));
  const Order order = job.x != nullptr ? Order::fixed : Order::any;
  cpu_.threads.share(blocks_, order, [&](std::int64_t run, Turns turns, const ParallelFor& team) {
    if (job.x != nullptr) sums[run] = Floats(product(points_) * from_pitch * to_pitch);
    const Buffers buffers{
        .from = {plane_points(), most.scaled(tile_, margin_, margin_).slices() * most.slice_size(), from_pitch},
        .to = {plane_points(), most.scaled(tile_).slices() * most.slice_size(), to_pitch},
        .from_rows = multiples(most.count(), from_pitch),
        .to_rows = multiples(most.count(), to_pitch),
        .channels = multiples(from_pitch, 1),
        .weight_rows = multiples(from_pitch, panel),
        .sums = sums[run].data()};
    while (const auto taken = turns.take()) {
      const Block& tiles = *taken;
      to_planes(job.from, Matrix::input, tiles, buffers.from, team);
      if (job.x != nullptr) to_planes(*job.x, Matrix::output_adjoint, tiles, buffers.to, team);
      team(plane_points(), [&](std::int64_t first_point, std::int64_t end_point) {
        for (auto point = first_point; point < end_point; ++point)
          along_z(job, tiles, buffers, point, !turns.is_first());
      });
      if (job.to != nullptr) from_planes(buffers.to, tiles, *job.to, team);
    }
  });
  return sums;
}

}  // namespace

std::unique_ptr<Algorithm> winograd(const Layer& layer, const Int3& tile, const Cpu& cpu) {
  return std::make_unique<Winograd>(layer, tile, cpu);
}

}  // namespace trainer::convolution
