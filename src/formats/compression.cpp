#include "formats/compression.h"

#include <bzlib.h>
#include <libdeflate.h>
#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "base/large_memory.h"
#include "formats/voxels.h"
#include "system/units.h"

namespace trainer {
namespace {

constexpr std::size_t best_ratio = 1032;  // what deflate can reach at most

[[noreturn]] void refuse_stream(const fs::path& source) {
  throw BadFile(source, "is truncated or damaged: its compressed stream fails its check. Copy or download it again.");
}

auto make_decompressor() {
  return std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)>(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
}

// Untouched pages cost nothing, so a size from a damaged trailer does no harm.
std::shared_ptr<std::byte> allocate(std::size_t size) {
  auto* const block = static_cast<std::byte*>(::operator new(size));
  prefer_huge_pages(block, size);
  return {block, [](std::byte* memory) { ::operator delete(memory); }};
}

std::string compress_with(decltype(&libdeflate_gzip_compress) compress, Bytes bytes) {
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor(
      libdeflate_alloc_compressor(3), libdeflate_free_compressor);
  std::string file(libdeflate_gzip_compress_bound(compressor.get(), bytes.size()), '\0');  // zlib's is smaller
  file.resize(compress(compressor.get(), bytes.data(), bytes.size(), file.data(), file.size()));
  return file;
}

}  // namespace

Inflated gunzip_if_needed(std::string file, std::int64_t most, const fs::path& source) {
  if (is_gzip(bytes_of(file))) return gunzip(bytes_of(file), most, source);
  const auto memory = std::make_shared<const std::string>(std::move(file));
  return {.memory = memory, .bytes = bytes_of(*memory)};
}

Inflated inflate(Bytes stream, std::size_t size, const fs::path& source) {
  if (is_gzip(stream)) return gunzip(stream, with_slack(size), source);
  if (size / best_ratio > stream.size()) refuse_stream(source);
  const auto memory = allocate(size);
  const auto result =
      libdeflate_zlib_decompress(make_decompressor().get(), stream.data(), stream.size(), memory.get(), size, nullptr);
  if (result != LIBDEFLATE_SUCCESS) refuse_stream(source);
  return {.memory = memory, .bytes = {memory.get(), size}};
}

Inflated bunzip2(Bytes stream, std::size_t most, const fs::path& source) {
  if (std::max(most, stream.size()) > UINT_MAX) {
    throw BadFile(source, "holds over 4 GiB in bzip2, which is not read. Save it with gzip: unu save -f nrrd -e gzip.");
  }
  std::string input(text_of(stream));  // libbz2 wants it writable
  const auto memory = allocate(most);
  auto size = static_cast<unsigned>(most);
  const int result = BZ2_bzBuffToBuffDecompress(reinterpret_cast<char*>(memory.get()), &size, input.data(),
                                                static_cast<unsigned>(input.size()), 0, 0);
  if (result != BZ_OK) refuse_stream(source);
  return {.memory = memory, .bytes = {memory.get(), size}};
}

bool is_gzip(Bytes file) { return text_of(file).starts_with("\x1f\x8b"); }

std::string gunzip_start(Bytes start, std::size_t size) {
  constexpr int gzip_only = MAX_WBITS + 16;
  std::string contents(size, '\0');
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(start.data()),
                  .avail_in = static_cast<uInt>(start.size()),
                  .next_out = reinterpret_cast<Bytef*>(contents.data()),
                  .avail_out = static_cast<uInt>(size)};
  if (inflateInit2(&stream, gzip_only) != Z_OK) throw std::bad_alloc();
  while (::inflate(&stream, Z_SYNC_FLUSH) == Z_STREAM_END) inflateReset(&stream);  // to the next member
  contents.resize(size - stream.avail_out);
  inflateEnd(&stream);
  return contents;
}

Inflated gunzip(Bytes file, std::int64_t most, const fs::path& source) {
  if (!is_gzip(file)) refuse_stream(source);
  const auto decompressor = make_decompressor();
  // The trailer has the last member's size, modulo 2^32: usually right, and never too much.
  std::uint32_t stated = 0;
  if (file.size() >= sizeof stated) std::memcpy(&stated, file.last(sizeof stated).data(), sizeof stated);
  const std::size_t possible = std::min<std::size_t>(file.size() * best_ratio, most);

  for (std::size_t room = std::min(std::max<std::size_t>(stated, file.size()), possible);;
       room = std::min(2 * room, possible)) {
    const auto memory = allocate(room);
    std::size_t filled = 0;
    Bytes rest = file;
    auto result = LIBDEFLATE_SUCCESS;
    while (result == LIBDEFLATE_SUCCESS && is_gzip(rest)) {
      std::size_t used = 0;
      std::size_t made = 0;
      result = libdeflate_gzip_decompress_ex(decompressor.get(), rest.data(), rest.size(), memory.get() + filled,
                                             room - filled, &used, &made);
      rest = rest.subspan(used);
      filled += made;
    }
    if (result == LIBDEFLATE_SUCCESS) return {.memory = memory, .bytes = {memory.get(), filled}};
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE && std::cmp_equal(room, most)) {
      throw BadFile(source, "inflates to over {}, which is far more than its header calls for. Save it again.",
                    format_size(most));
    }
    if (result != LIBDEFLATE_INSUFFICIENT_SPACE || room == possible) refuse_stream(source);
  }
}

std::string gzip(Bytes bytes) { return compress_with(libdeflate_gzip_compress, bytes); }

std::string deflate(Bytes bytes) { return compress_with(libdeflate_zlib_compress, bytes); }

}  // namespace trainer
