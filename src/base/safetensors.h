#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/parallel_for.h"

// The safetensors container, which holds our checkpoints, models and prepared cases. Files that we write carry a
// checksum in their metadata, and any safetensors reader still opens them. See docs/formats.md.
namespace trainer {

// A row-major array in memory that something else owns.
struct TensorView {
  std::string dtype;  // as safetensors names it: "F32", "U8", ...
  std::vector<std::int64_t> shape;
  Bytes bytes;
};

struct TensorSet {
  std::map<std::string, std::string> metadata;
  std::map<std::string, TensorView> tensors;
};

// A set laid out as a file. It copies no tensor, so their memory must outlive it.
class EncodedTensors {
 public:
  // The same set always gives the same bytes.
  explicit EncodedTensors(const TensorSet& set);

  // Reads all the tensors, for the checksum.
  std::vector<Bytes> pieces() const;
  std::int64_t size() const;

  // The whole file, in memory of its own.
  std::string copy() const;

  // The same for a caller that cannot wait, into its own memory. The copy is invalid until seal() adds the checksum.
  void copy_unsealed(std::string& file, const ParallelFor& parallel_for) const;
  static void seal(std::string& file);

 private:
  std::vector<Bytes> unsealed_pieces() const;

  mutable std::string header_;  // pieces() puts the checksum in
  std::vector<Bytes> data_;
};

enum class Verify {
  always,      // ours: a file without a checksum is damaged
  if_present,  // anyone's
  never,       // verified before
};

// The result points into `file`, with each tensor aligned for its type if `file` is one of ours and starts on an
// 8-byte boundary. Throws BadFile, naming `source`.
TensorSet decode_tensors(Bytes file, const fs::path& source, Verify verify);

// The checksum that one of our files states. Equal checksums mean equal files.
std::string stated_checksum(Bytes file);

}  // namespace trainer
