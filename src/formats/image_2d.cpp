#include <libdeflate.h>

#include <opencv2/imgcodecs.hpp>
#include <regex>

#include "formats/complaints.h"
#include "formats/readers.h"
#include "formats/voxels.h"

// OpenCV decodes. Around it, each format gets what OpenCV lacks: it takes half a JPEG or TIFF, and hides palettes.
namespace trainer {
namespace {

using namespace std::string_view_literals;

constexpr auto png_magic = "\x89PNG\r\n\x1a\n"sv;
constexpr auto jpeg_magic = "\xff\xd8\xff"sv;

bool is_tiff(std::string_view file) {
  return file.starts_with("II*\0"sv) || file.starts_with("MM\0*"sv) || file.starts_with("II+\0"sv) ||
         file.starts_with("MM\0+"sv);
}

[[noreturn]] void refuse_damaged(const fs::path& path) {
  throw BadFile(path, "is truncated or damaged. Copy or download it again.");
}

struct Numbers {
  std::uint64_t at(std::uint64_t offset, std::size_t width) const {
    if (offset > file.size() || width > file.size() - offset) refuse_damaged(path);
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < width; ++i) {
      value = (value << 8U) | static_cast<std::uint8_t>(file[offset + (big_endian ? i : width - 1 - i)]);
    }
    return value;
  }

  std::string_view file;
  const fs::path& path;
  bool big_endian = true;
};

struct PngTraits {
  bool grey = false;  // though it has a palette, or an alpha channel
  double slope = 1;   // back from the 0-255 to which OpenCV stretches 1, 2 or 4 bits
};

// Checks each chunk. For labels, it replaces the palette by greys that equal their indices.
PngTraits adapt_png(std::string& file, const fs::path& path, Reading reading) {
  const Numbers numbers{.file = file, .path = path};
  const auto bits = static_cast<unsigned>(numbers.at(24, 1));
  const auto colour_type = numbers.at(25, 1);
  const Int3 shape{static_cast<std::int64_t>(numbers.at(16, 4)), static_cast<std::int64_t>(numbers.at(20, 4)), 1};
  size_in_bytes({.shape = shape}, path);
  PngTraits traits{.grey = (colour_type & 2U) == 0};
  if (colour_type == 0 && bits < 8 && (bits == 1 || reading == Reading::labels))
    traits.slope = ((1U << bits) - 1) / 255.0;

  for (std::size_t at = png_magic.size();; at += numbers.at(at, 4) + 12) {
    const std::size_t length = numbers.at(at, 4);
    const std::uint64_t stated = numbers.at(at + 8 + length, 4);
    const auto crc = [&] { return libdeflate_crc32(0, &file[at + 4], length + 4); };
    if (stated != crc()) refuse_damaged(path);
    const std::string type = file.substr(at + 4, 4);
    if (type == "IEND") return traits;
    if (type != "PLTE" || colour_type != 3) continue;
    traits.grey = true;
    for (std::size_t i = 0; i < length; ++i) {
      if (reading == Reading::labels) file[at + 8 + i] = static_cast<char>(i / 3);
      traits.grey &= file[at + 8 + i] == file[at + 8 + (i / 3 * 3)];
    }
    const std::uint32_t sum = crc();
    for (unsigned i = 0; i < 4; ++i) file[at + 8 + length + i] = static_cast<char>(sum >> (24 - (8 * i)));
  }
}

// The end marker must follow the image's own scan; a thumbnail, which has one too, comes before that.
void check_jpeg(std::string_view file, const fs::path& path) {
  constexpr std::uint64_t start_of_scan = 0xffda;
  const Numbers numbers{.file = file, .path = path};
  std::size_t at = 2;
  while (numbers.at(at, 2) != start_of_scan) {
    const bool is_marker = numbers.at(at, 1) == 0xff && numbers.at(at + 1, 1) != 0xff;
    at += is_marker ? 2 + numbers.at(at + 2, 2) : 1;
  }
  if (file.find("\xff\xd9", at) == std::string_view::npos) refuse_damaged(path);
}

// libjpeg paints over what is missing. A few stray bytes after the pixels, or any between headers, do no harm.
bool tells_of_lost_pixels(const std::string& complaints) {
  static const std::regex stray(R"((\d+) extraneous bytes before marker 0x(..))");
  if (std::smatch found; std::regex_search(complaints, found, stray)) {
    return found[2] >= "d0" && found[2] <= "d9" && std::stoll(found[1]) > 16;
  }
  return complaints.starts_with("Corrupt JPEG data") || complaints.starts_with("Premature end");
}

// Counts the pages. For labels, it has a palette's indices read as greys.
std::size_t adapt_tiff(std::string& file, const fs::path& path, Reading reading) {
  constexpr std::uint64_t bits_tag = 258;
  constexpr std::uint64_t colours_tag = 262;
  constexpr std::uint64_t palette = 3;
  constexpr char black_is_zero = 1;
  const Numbers numbers{.file = file, .path = path, .big_endian = file[0] == 'M'};
  const bool big = numbers.at(2, 2) == '+';
  const std::size_t link = big ? 8 : 4;
  const std::size_t counter = big ? 8 : 2;
  std::size_t pages = 0;
  for (std::uint64_t at = numbers.at(link, link); at != 0; at = numbers.at(at, link)) {
    if (++pages > longest_axis) refuse_damaged(path);
    std::uint64_t bits = 1;
    for (auto entries = numbers.at(std::exchange(at, at + counter), counter); entries > 0; --entries) {
      const std::uint64_t tag = numbers.at(at, 2);
      const std::uint64_t value = at + 4 + link;
      at = value + link;
      if (tag == bits_tag) bits = numbers.at(value, 2);
      if (tag != colours_tag || numbers.at(value, 2) != palette || reading != Reading::labels) continue;
      if (bits != 8) throw BadFile(path, "has a palette of {} bits. Save the mask with 8, or as PNG.", bits);
      file[value + (numbers.big_endian ? 1 : 0)] = black_is_zero;
    }
  }
  return pages;
}

std::vector<cv::Mat> decode_pages(std::string& file, const fs::path& path, Reading reading) {
  constexpr int flags =
      cv::IMREAD_ANYDEPTH | cv::IMREAD_ANYCOLOR;  // unlike IMREAD_UNCHANGED, these apply EXIF's rotation
  if (file.size() > largest_2d_image_file)
    throw BadFile(path, "has over 2 GB, the limit for a 2D image. Save it as NIfTI.");
  const std::size_t count = is_tiff(file) ? adapt_tiff(file, path, reading) : 1;
  const cv::Mat bytes(1, static_cast<int>(file.size()), CV_8U, file.data());
  std::vector<cv::Mat> pages;
  const Complaints complaints;
  try {
    if (count == 1) {
      pages.push_back(cv::imdecode(bytes, flags));
    } else {
      cv::imdecodemulti(bytes, flags, pages);
    }
  } catch (const cv::Exception&) {
    refuse_damaged(path);
  }
  if (pages.empty() || pages.size() != count || pages[0].empty() || tells_of_lost_pixels(complaints.text()))
    refuse_damaged(path);
  for (const cv::Mat& page : pages) {
    if (page.size() == pages[0].size() && page.type() == pages[0].type()) continue;
    throw BadFile(path, "its pages differ in size or type. Save it without previews.");
  }
  return pages;
}

struct Decoded {
  std::vector<cv::Mat> pages;
  PngTraits traits;
};

Decoded decode(Bytes file, const fs::path& path, Reading reading) {
  std::string bytes(text_of(file));
  const PngTraits traits = bytes.starts_with(png_magic) ? adapt_png(bytes, path, reading) : PngTraits();
  if (bytes.starts_with(jpeg_magic)) check_jpeg(bytes, path);
  return {.pages = decode_pages(bytes, path, reading), .traits = traits};
}

template <class T>
std::vector<T> red_first(const cv::Mat& page) {
  std::vector<T> values(page.ptr<T>(), page.ptr<T>() + (page.total() * page.channels()));
  for (std::size_t i = 0; page.channels() == 3 && i < values.size(); i += 3) std::swap(values[i], values[i + 2]);
  return values;
}

}  // namespace

bool is_2d_image(Bytes file) {
  return text_of(file).starts_with(png_magic) || text_of(file).starts_with(jpeg_magic) || is_tiff(text_of(file));
}

Bitmap decode_bitmap(Bytes file, const fs::path& path) {
  if (!is_2d_image(file))
    throw BadFile(path, "is damaged, or is not a PNG, JPEG or TIFF file. Copy it again, or convert it.");
  const std::vector<cv::Mat> pages = decode(file, path, Reading::intensities).pages;
  if (pages.size() > 1) throw BadFile(path, "has {} pages. Save the one to classify by itself.", pages.size());
  const cv::Mat page = pages[0].isContinuous() ? pages[0] : pages[0].clone();
  Bitmap bitmap{.width = page.cols, .height = page.rows, .channels = page.channels()};
  if ((page.depth() != CV_8U && page.depth() != CV_16U) || (page.channels() != 1 && page.channels() != 3)) {
    throw BadFile(path,
                  "its pixel type has no fixed value range. Save it as greyscale or RGB, with 8 or 16 unsigned bits.");
  }
  if (page.depth() == CV_8U) bitmap.values = red_first<std::uint8_t>(page);
  if (page.depth() == CV_16U) bitmap.values = red_first<std::uint16_t>(page);
  return bitmap;
}

std::string encode_png(const Labels& labels) {
  cv::Mat page = cv::Mat(labels.voxels).reshape(1, static_cast<int>(labels.shape[1]));
  if (std::ranges::max(labels.voxels) <= UINT8_MAX) page.convertTo(page, CV_8U);
  std::vector<std::uint8_t> file;
  cv::imencode(".png", page, file);
  return std::string(text_of(bytes_of(file)));
}

std::string encode_tiff(const ProbabilityMap& map) {
  cv::Mat page;
  cv::Mat(map.voxels).reshape(1, static_cast<int>(map.shape[1])).convertTo(page, CV_32F, 1.0 / certainty);
  std::vector<std::uint8_t> file;
  cv::imencode(".tif", page, file);
  return std::string(text_of(bytes_of(file)));
}

std::string encode_rgb(int width, const std::vector<std::uint8_t>& pixels) {
  std::vector<std::uint8_t> blue_first = pixels;
  for (std::size_t i = 0; i < blue_first.size(); i += 3) std::swap(blue_first[i], blue_first[i + 2]);
  std::vector<std::uint8_t> file;
  cv::imencode(".png", cv::Mat(blue_first).reshape(3, static_cast<int>(pixels.size() / 3) / width), file);
  return std::string(text_of(bytes_of(file)));
}

Scan read_2d_image(Bytes file, const fs::path& path, Reading reading) {
  const auto [pages, traits] = decode(file, path, reading);
  Scan scan;
  const int stored_channels = pages[0].channels();
  const int channels = traits.grey ? 1 : stored_channels;
  const Int3 shape{pages[0].cols, pages[0].rows, std::ssize(pages)};
  size_in_bytes({.shape = shape, .channels = channels}, path);
  // A stack lies where ITK would put it. A single page is not reoriented, so a network sees it as Python would.
  scan.grid = {.shape = shape, .affine = shape[2] > 1 ? flip_lps(Grid().affine) : Grid().affine};
  if (shape[2] == 1) scan.header = image_2d_header;
  scan.is_lossy_2d_image = text_of(file).starts_with(jpeg_magic);
  scan.image = Image(shape, channels);
  for (std::int64_t z = 0; z < shape[2]; ++z) {
    cv::Mat page;
    pages[z].convertTo(page, CV_32F);
    for (int c = 0; c < channels; ++c) {
      const float* from = page.ptr<float>() + (channels - 1 - c);  // OpenCV has blue first
      float* to = &scan.image.channel(c)[offset_of(shape, 0, 0, z)];
      for (std::int64_t i = 0; i < shape[0] * shape[1]; ++i)
        to[i] = static_cast<float>(from[i * stored_channels] * traits.slope);
    }
  }
  scan.channels_vary_fastest = true;
  scan.stored_shape = {shape[1], shape[0]};
  if (shape[2] > 1) scan.stored_shape.insert(scan.stored_shape.begin(), shape[2]);
  if (channels > 1) scan.stored_shape.push_back(channels);
  return scan;
}

}  // namespace trainer
