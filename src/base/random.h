#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

// Random numbers as pure functions of explicit keys. There is no global generator, so there is none to save, and
// the standard distributions are avoided because they differ between standard libraries.
// Folds and resumed runs depend on the exact bits of these streams: tests pin them.
namespace trainer {

// A name for a stream: Key(seed).with("dropout").with(step).
class Key {
 public:
  explicit Key(std::uint64_t seed);

  Key with(std::int64_t number) const;
  Key with(std::string_view label) const;

  std::uint64_t bits() const { return bits_; }

 private:
  std::uint64_t bits_;
};

// The stream of a key (SplitMix64).
class Random {
 public:
  explicit Random(Key key) : state_(key.bits()) {}

  std::uint64_t next();

  double uniform() { return static_cast<double>(next() >> 11U) * 0x1p-53; }  // in [0, 1)
  double uniform(double low, double high) { return low + ((high - low) * uniform()); }
  bool chance(double probability) { return uniform() < probability; }

  // In [0, count); `count` must be positive.
  std::int64_t below(std::int64_t count);

  // From the symmetric beta distribution; `alpha` must be positive, and is best below 3.
  double beta(double alpha);

  void fill_normal(std::span<float> values, double deviation);

  template <class T>
  void shuffle(std::span<T> items) {
    for (auto i = std::ssize(items); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  std::uint64_t state_;
};

// Where `index` goes when `key` shuffles `count` things. It takes no memory, however many they are.
std::int64_t shuffled_place(Key key, std::int64_t index, std::int64_t count);

// 16 hex digits from the system's entropy, to tell runs and processes apart. No weight depends on one.
std::string unique_name();

}  // namespace trainer
