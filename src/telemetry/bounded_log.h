#pragma once

#include <memory>
#include <string_view>

#include "base/error.h"
#include "system/units.h"

namespace trainer {

// A file of lines that never grows past half of `max_size`: it then becomes older_half(path), and starts afresh. A
// thread of its own writes, and lines that a slow or full disk does not take are dropped. Any thread may call it.
class BoundedLog {
 public:
  BoundedLog(const fs::path& path, std::int64_t max_size);

  // `line` ends with its newline.
  void append(std::string_view line) const;
  void flush(Duration patience) const;

 private:
  struct Writer;
  std::shared_ptr<Writer> writer_;
};

// "trainer.1.log" for "trainer.log".
fs::path older_half(const fs::path& path);

}  // namespace trainer
