#include "formats/voxels.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "system/cgroup.h"
#include "system/units.h"

namespace trainer {
namespace {

// Calls `use` with a value of that type.
template <class Use>
auto with_type(VoxelType type, const Use& use) {
  switch (type) {
    case VoxelType::u8: return use(std::uint8_t{});
    case VoxelType::i8: return use(std::int8_t{});
    case VoxelType::u16: return use(std::uint16_t{});
    case VoxelType::i16: return use(std::int16_t{});
    case VoxelType::u32: return use(std::uint32_t{});
    case VoxelType::i32: return use(std::int32_t{});
    case VoxelType::u64: return use(std::uint64_t{});
    case VoxelType::i64: return use(std::int64_t{});
    case VoxelType::f32: return use(float{});
    case VoxelType::f64: break;
  }
  return use(double{});
}

template <class Stored>
Image convert(Bytes bytes, const Storage& storage) {
  Image image(storage.shape, storage.channels);
  const std::size_t step = sizeof(Stored) * (storage.channels_vary_fastest ? storage.channels : 1);
  for (std::int64_t c = 0; c < storage.channels; ++c) {
    std::size_t next = sizeof(Stored) * c * (storage.channels_vary_fastest ? 1 : product(storage.shape));
    for (float& voxel : image.channel(c)) {
      std::array<std::byte, sizeof(Stored)> stored{};
      std::memcpy(stored.data(), bytes.data() + next, sizeof stored);
      next += step;
      if (storage.big_endian) std::ranges::reverse(stored);
      voxel =
          static_cast<float>((static_cast<double>(std::bit_cast<Stored>(stored)) * storage.slope) + storage.intercept);
    }
  }
  return image;
}

}  // namespace

std::int64_t usable_memory() {
  static const std::int64_t limit = memory_limit(Cgroup());
  return limit;
}

std::size_t size_in_bytes(const Storage& storage, const fs::path& source) {
  auto voxels = static_cast<double>(storage.channels);
  for (const std::int64_t size : storage.shape) voxels *= static_cast<double>(size);
  if (std::ranges::min(storage.shape) < 1 || std::ranges::max(storage.shape) > longest_axis || storage.channels < 1 ||
      voxels > static_cast<double>(most_voxels)) {
    throw BadFile(source,
                  "its header claims {}x{} voxels; a scan may have from 1 to {}, and {} along an axis. Is it damaged?",
                  fmt::join(storage.shape, "x"), storage.channels, most_voxels, longest_axis);
  }
  if (storage.channels > most_channels) {
    throw BadFile(source, "has {} channels, and the limit is {}. Keep the ones to train on.", storage.channels,
                  most_channels);
  }
  if (const auto needed = static_cast<std::int64_t>(voxels * sizeof(float)); needed > usable_memory()) {
    throw BadFile(source, "its {}x{} voxels need {}, and there is only {} of memory. Allow more, or crop the scan.",
                  fmt::join(storage.shape, "x"), storage.channels, format_size(needed), format_size(usable_memory()));
  }
  return static_cast<std::size_t>(voxels) * with_type(storage.type, [](auto value) { return sizeof value; });
}

Image decode_voxels(Bytes bytes, const Storage& storage, const fs::path& source) {
  const std::size_t needed = size_in_bytes(storage, source);
  if (needed > 2 && bytes.size() > needed && bytes.size() % needed == 0) {
    throw BadFile(source,
                  "holds {} times the {} bytes that its header calls for. Fix the header's voxel type or sizes.",
                  bytes.size() / needed, needed);
  }
  if (bytes.size() < needed) {
    throw BadFile(source,
                  "is truncated: it holds {} of the {} bytes that its header calls for. Copy or download it again.",
                  bytes.size(), needed);
  }
  return with_type(storage.type, [&]<class Stored>(Stored) { return convert<Stored>(bytes, storage); });
}

}  // namespace trainer
