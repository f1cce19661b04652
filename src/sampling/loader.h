#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "sampling/sample.h"
#include "system/units.h"

namespace trainer {

// Makes samples ahead of time on its own threads. It decides nothing, so their number cannot change a result.
// For one consumer thread.
class Loader {
 public:
  // `make` must own what it uses: a thread that is stuck in it is left behind when the loader ends.
  // With no threads, take() calls it.
  Loader(int threads, std::function<Sample(const Draw&)> make);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  // The draws that will be taken next. What was made for any other is dropped.
  void expect(const std::vector<Draw>& draws);

  // An expected draw's sample, or none if it is not ready in time. Throws what `make` threw.
  std::optional<Sample> take(const Draw& draw, Duration patience);

  // The same, however long it takes. Throws Stopped too.
  Sample wait_for(const Draw& draw);

  // The sample if it is ready, or else null. It stays in the loader.
  const Sample* peek(const Draw& draw) const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::vector<std::thread> threads_;
};

}  // namespace trainer
