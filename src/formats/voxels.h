#pragma once

#include "base/bytes.h"
#include "base/error.h"
#include "image/volume.h"

namespace trainer {

enum class VoxelType { u8, i8, u16, i16, u32, i32, u64, i64, f32, f64 };

// How an uncompressed array lies in a file.
struct Storage {
  Int3 shape{1, 1, 1};
  std::int64_t channels = 1;
  bool channels_vary_fastest = false;
  VoxelType type = VoxelType::u8;
  bool big_endian = false;
  double slope = 1;
  double intercept = 0;
};

// The memory that this process may have, at most.
std::int64_t usable_memory();

// The limit on a file, or on what it inflates to, whose header calls for `size` bytes. It leaves room for voxels as
// text, and for a header with the wrong voxel type, which gets a message of its own.
constexpr std::int64_t with_slack(std::size_t size) { return (8 * static_cast<std::int64_t>(size)) + (1 << 24); }

// Both throw BadFile, naming `source`: for a size past our limits, and for too few bytes.
std::size_t size_in_bytes(const Storage& storage, const fs::path& source);
Image decode_voxels(Bytes bytes, const Storage& storage, const fs::path& source);

}  // namespace trainer
