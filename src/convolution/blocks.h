#pragma once

#include <array>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

#include "base/parallel_for.h"
#include "base/triple.h"
#include "convolution/kernels.h"

// How a convolution is cut into blocks that fit a cache, and how threads share those.
namespace trainer::convolution {

using Int4 = std::array<std::int64_t, 4>;  // x, y, z, sample

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t size) { return (count + size - 1) / size; }
constexpr std::int64_t padded(std::int64_t channels) { return divide_up(channels, panel) * panel; }

// It may reach outside its tensor.
struct Block {
  std::int64_t slices() const { return size[2] * size[3]; }
  std::int64_t slice_size() const { return size[0] * size[1]; }
  std::int64_t count() const { return slices() * slice_size(); }
  std::int64_t offset(const Int3& place) const { return place[0] + (size[0] * (place[1] + (size[1] * place[2]))); }

  // The block in units that are `factor` times smaller, with margins.
  Block scaled(const Int3& factor, const Int3& before = {}, const Int3& after = {}) const;

  Int4 begin;
  Int4 size;
  std::int64_t column;  // numbers the blocks that share a slice
};

// Cuts a shape into compact blocks of at most `most` units. The cuts never depend on the number of threads.
class Blocks {
 public:
  Blocks(const Int4& shape, std::int64_t most);

  std::int64_t count() const { return columns() * cuts_[2] * cuts_[3]; }
  std::int64_t columns() const { return cuts_[0] * cuts_[1]; }
  Block largest() const;
  Block operator[](std::int64_t index) const;

 private:
  Int4 shape_;
  Int4 cuts_{1, 1, 1, 1};
};

// The blocks that one thread gets, in turn.
class Turns {
 public:
  // `next` may be shared with other threads.
  Turns(const Blocks& blocks, std::atomic<std::int64_t>& next, std::int64_t end)
      : blocks_(blocks), next_(next), end_(end) {}

  std::optional<Block> take() {
    const std::int64_t index = next_++;
    ++taken_;
    return index < end_ ? std::optional(blocks_[index]) : std::nullopt;
  }

  bool is_first() const { return taken_ == 1; }

 private:
  const Blocks& blocks_;
  std::atomic<std::int64_t>& next_;
  std::int64_t end_;
  std::int64_t taken_ = 0;
};

// A sum over blocks needs a fixed order. Otherwise a thread that is held up leaves its blocks to the others.
enum class Order { fixed, any };

struct Threads {
  // With many blocks, each thread takes a run of its own. With few, all threads work on one block at a time.
  std::int64_t runs_for(const Blocks& blocks) const { return blocks.count() >= 4 * count ? count : 1; }

  // Calls `work(run, turns, team)` for each of those runs. `team` shares out the work within a block.
  void share(const Blocks& blocks, Order order,
             const std::function<void(std::int64_t, Turns, const ParallelFor&)>& work) const;

  std::int64_t count = 1;
  ParallelFor parallel_for = on_this_thread;
};

// Uninitialised values that start on a cache line.
class Floats {
 public:
  Floats() = default;
  explicit Floats(std::int64_t count);
  float* data() const { return values_.get(); }

 private:
  struct Free {
    void operator()(float* values) const { std::free(values); }
  };
  std::unique_ptr<float, Free> values_;
};

// 0, step, 2 * step and so on, as a table for a Product.
std::vector<int> multiples(std::int64_t count, std::int64_t step);

}  // namespace trainer::convolution
