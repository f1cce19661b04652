#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace trainer {

// Python's pickle format, read as data. Where Python would call a function, this only records its name and arguments,
// and any name besides those that PyTorch's checkpoints use is refused. Nothing from the file is ever run.
class Pickle {
 public:
  enum class Kind { none, boolean, integer, real, text, sequence, dict, global, call, persistent };

  // Values can be shared and can form cycles, so they point at one another, and the pickle owns them all.
  struct Value {
    Kind kind = Kind::none;
    std::int64_t number = 0;    // of a boolean or an integer; a real's is not kept
    std::string_view text;      // of a text or of bytes; the "module.name" of a global or a call
    std::vector<Value*> items;  // a sequence's; a dict's keys and values in turn; a call's arguments; a persistent id

    // A dict's value for this key, or null.
    const Value* find(std::string_view key) const;
  };

  // Keeps pointing into `file`. Throws BadFile, naming `source`.
  Pickle(Bytes file, const fs::path& source);

  const Value& root() const { return *root_; }

 private:
  class Machine;

  std::deque<Value> values_;
  const Value* root_ = nullptr;
};

}  // namespace trainer
