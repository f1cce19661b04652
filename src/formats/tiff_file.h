#pragma once

#include <memory>
#include <string>

#include "formats/scan.h"

struct tiff;

namespace trainer {

// One page, with a channel for each band. An alpha band is left out, and a palette is applied unless labels are read.
struct TiffPage {
  Image image;
  int bits = 0;  // of unsigned integers; 0 for any other type
  std::vector<std::string> warnings = {};
};

// A TIFF or BigTIFF file in memory, through libtiff. Calls throw BadFile.
class TiffFile {
 public:
  // Keeps the view.
  TiffFile(Bytes file, fs::path path);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile();

  // Without previews and the coarser levels of a pyramid.
  std::int64_t pages() const { return std::ssize(pages_); }
  TiffPage read_page(std::int64_t index, Reading reading);

  // Of the first page.
  const std::string& description() const { return description_; }
  const std::array<double, 2>& pixels_per_unit() const { return pixels_per_unit_; }

  struct Stream;

 private:
  void require_sound(bool has_succeeded) const;
  Image read_bands(const Int3& shape, int bands, int bits, int format);
  Image read_as_rgb(const Int3& shape);

  fs::path path_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<tiff, void (*)(tiff*)> tiff_;
  std::vector<std::uint64_t> pages_;  // the offsets of their directories
  std::string description_;
  std::array<double, 2> pixels_per_unit_{};
};

// The contents of a compressed stack, with its spacing as ImageJ writes it. A single page has none.
std::string encode_tiff_stack(const Labels& labels, const Real3& spacing);

}  // namespace trainer
