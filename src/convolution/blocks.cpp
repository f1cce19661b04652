#include "convolution/blocks.h"

#include <algorithm>

#include "base/large_memory.h"

namespace trainer::convolution {

Block Block::scaled(const Int3& factor, const Int3& before, const Int3& after) const {
  Block result = *this;
  for (int axis = 0; axis < 3; ++axis) {
    result.begin[axis] = (begin[axis] * factor[axis]) - before[axis];
    result.size[axis] = (size[axis] * factor[axis]) + before[axis] + after[axis];
  }
  return result;
}

// Samples are parted first. Then the longest side is cut, but x is kept longer, since it is consecutive in memory.
Blocks::Blocks(const Int4& shape, std::int64_t most) : shape_(shape) {
  for (Block block = largest(); block.count() > most; block = largest()) {
    const auto claim = [&](int axis) { return (block.size[axis] - 1) * (axis == 0 ? 1 : 2); };
    const int axis = block.size[3] > 1 ? 3 : std::ranges::max({1, 2, 0}, {}, claim);
    cuts_[axis] = divide_up(shape[axis], block.size[axis] - 1);
  }
}

Block Blocks::largest() const {
  Block block{};
  for (int axis = 0; axis < 4; ++axis) block.size[axis] = divide_up(shape_[axis], cuts_[axis]);
  return block;
}

Block Blocks::operator[](std::int64_t index) const {
  Block block{.begin = {}, .size = {}, .column = index % columns()};
  for (int axis = 0; axis < 4; index /= cuts_[axis++]) {
    const std::int64_t place = index % cuts_[axis];
    block.begin[axis] = shape_[axis] * place / cuts_[axis];
    block.size[axis] = (shape_[axis] * (place + 1) / cuts_[axis]) - block.begin[axis];
  }
  return block;
}

void Threads::share(const Blocks& blocks, Order order,
                    const std::function<void(std::int64_t, Turns, const ParallelFor&)>& work) const {
  const std::int64_t runs = runs_for(blocks);
  std::atomic<std::int64_t> next_of_all = 0;
  const Turns all(blocks, next_of_all, blocks.count());
  if (runs == 1) return work(0, all, parallel_for);
  parallel_for(runs, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t run = first; run < end; ++run) {
      std::atomic<std::int64_t> next = blocks.count() * run / runs;
      work(run, order == Order::any ? all : Turns(blocks, next, blocks.count() * (run + 1) / runs), on_this_thread);
    }
  });
}

Floats::Floats(std::int64_t count) {
  const std::size_t bytes = padded(std::max<std::int64_t>(count, 1)) * sizeof(float);
  values_.reset(static_cast<float*>(std::aligned_alloc(panel * sizeof(float), bytes)));
  if (!values_) throw std::bad_alloc();
  prefer_huge_pages(values_.get(), bytes);
}

std::vector<int> multiples(std::int64_t count, std::int64_t step) {
  std::vector<int> table(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) table[i] = static_cast<int>(i * step);
  return table;
}

}  // namespace trainer::convolution
