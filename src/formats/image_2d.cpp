#include <libdeflate.h>

#include <opencv2/imgcodecs.hpp>
#include <regex>

#include "formats/complaints.h"
#include "formats/readers.h"
#include "formats/voxels.h"

// OpenCV decodes PNG and JPEG. Around it, each gets what OpenCV lacks: it takes half a JPEG, and hides palettes.
namespace trainer {
namespace {

using namespace std::string_view_literals;

constexpr auto png_magic = "\x89PNG\r\n\x1a\n"sv;
constexpr auto jpeg_magic = "\xff\xd8\xff"sv;

[[noreturn]] void refuse_damaged(const fs::path& path) {
  throw BadFile(path, "is truncated or damaged. Copy or download it again.");
}

// Big-endian, as both formats have them.
struct Numbers {
  std::uint64_t at(std::uint64_t offset, std::size_t width) const {
    if (offset > file.size() || width > file.size() - offset) refuse_damaged(path);
    std::uint64_t value = 0;
    for (std::size_t i = 0; i < width; ++i) {
      value = (value << 8U) | static_cast<std::uint8_t>(file[offset + i]);
    }
    return value;
  }

  std::string_view file;
  const fs::path& path;
};

struct PngTraits {
  bool grey = false;  // though it has a palette, or an alpha channel
  bool has_alpha = false;
  double slope = 1;  // back from the 0-255 to which OpenCV stretches 1, 2 or 4 bits
};

// Checks each chunk. For labels, it replaces the palette by greys that equal their indices.
PngTraits adapt_png(std::string& file, const fs::path& path, Reading reading) {
  const Numbers numbers{.file = file, .path = path};
  const auto bits = static_cast<unsigned>(numbers.at(24, 1));
  const auto colour_type = numbers.at(25, 1);
  const Int3 shape{static_cast<std::int64_t>(numbers.at(16, 4)), static_cast<std::int64_t>(numbers.at(20, 4)), 1};
  size_in_bytes({.shape = shape}, path);
  PngTraits traits{.grey = (colour_type & 2U) == 0, .has_alpha = (colour_type & 4U) != 0};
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
    if (const auto marker = numbers.at(at, 2); marker >= 0xffc0 && marker <= 0xffc3) {  // the start of the frame
      const auto side = [&](std::size_t offset) { return static_cast<std::int64_t>(numbers.at(at + offset, 2)); };
      size_in_bytes({.shape = {side(7), side(5), 1}}, path);
    }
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

cv::Mat decode_with(int flags, std::string& file, const fs::path& path) {
  const Complaints complaints;
  cv::Mat page;
  try {
    page = cv::imdecode(cv::Mat(1, static_cast<int>(file.size()), CV_8U, file.data()), flags);
  } catch (const cv::Exception&) {
    refuse_damaged(path);
  }
  if (page.empty() || tells_of_lost_pixels(complaints.text())) refuse_damaged(path);
  return page;
}

struct Decoded {
  std::string file;
  cv::Mat page;
  PngTraits traits;
};

Decoded decode(Bytes file, const fs::path& path, Reading reading) {
  Decoded decoded{.file = std::string(text_of(file))};
  if (decoded.file.starts_with(png_magic)) decoded.traits = adapt_png(decoded.file, path, reading);
  if (decoded.file.starts_with(jpeg_magic)) check_jpeg(decoded.file, path);
  // Unlike IMREAD_UNCHANGED, these apply EXIF's rotation.
  decoded.page = decode_with(cv::IMREAD_ANYDEPTH | cv::IMREAD_ANYCOLOR, decoded.file, path);
  return decoded;
}

bool has_varying_alpha(std::string& png, const fs::path& path) {
  const cv::Mat page = decode_with(cv::IMREAD_UNCHANGED, png, path);
  cv::Mat alpha;
  cv::extractChannel(page, alpha, page.channels() - 1);
  double low = 0;
  double high = 0;
  cv::minMaxLoc(alpha, &low, &high);
  return low != high;
}

template <class T>
std::vector<T> red_first(const cv::Mat& page) {
  std::vector<T> values(page.ptr<T>(), page.ptr<T>() + (page.total() * page.channels()));
  for (std::size_t i = 0; page.channels() == 3 && i < values.size(); i += 3) std::swap(values[i], values[i + 2]);
  return values;
}

}  // namespace

bool is_2d_image(Bytes file) { return text_of(file).starts_with(png_magic) || text_of(file).starts_with(jpeg_magic); }

Bitmap decode_bitmap(Bytes file, const fs::path& path) {
  if (is_tiff(file)) return decode_tiff_bitmap(file, path);
  if (!is_2d_image(file))
    throw BadFile(path, "is damaged, or is not a PNG, JPEG or TIFF file. Copy it again, or convert it.");
  const cv::Mat decoded = decode(file, path, Reading::intensities).page;
  const cv::Mat page = decoded.isContinuous() ? decoded : decoded.clone();
  Bitmap bitmap{.width = page.cols, .height = page.rows, .channels = page.channels()};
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

Scan read_2d_image(Bytes file, const fs::path& path, Reading reading) {
  Decoded decoded = decode(file, path, reading);
  const PngTraits& traits = decoded.traits;
  Scan scan;
  const int stored_channels = decoded.page.channels();
  const int channels = traits.grey ? 1 : stored_channels;
  const Int3 shape{decoded.page.cols, decoded.page.rows, 1};
  size_in_bytes({.shape = shape, .channels = channels}, path);
  scan.is_lossy_2d_image = text_of(file).starts_with(jpeg_magic);
  scan.image = Image(shape, channels);
  cv::Mat page;
  decoded.page.convertTo(page, CV_32F);
  for (int c = 0; c < channels; ++c) {
    const float* from = page.ptr<float>() + (channels - 1 - c);  // OpenCV has blue first
    for (std::int64_t i = 0; float& value : scan.image.channel(c))
      value = static_cast<float>(from[i++ * stored_channels] * traits.slope);
  }
  if (traits.has_alpha && has_varying_alpha(decoded.file, path))
    scan.warnings.push_back(fmt::format("{}: its alpha channel varies, and is not used.", path));
  lay_out_pages(scan);
  return scan;
}

// A stack lies where ITK would put it. A single page is not reoriented, so a network sees it as Python would.
void lay_out_pages(Scan& scan) {
  const Int3& shape = scan.image.shape;
  scan.grid = {.shape = shape, .affine = shape[2] > 1 ? flip_lps(Grid().affine) : Grid().affine};
  if (shape[2] == 1) scan.header = image_2d_header;
  scan.has_position = scan.has_orientation = scan.has_spacing = false;
  scan.channels_vary_fastest = true;
  scan.stored_shape = {shape[1], shape[0]};
  if (shape[2] > 1) scan.stored_shape.insert(scan.stored_shape.begin(), shape[2]);
  if (scan.image.channels > 1) scan.stored_shape.push_back(scan.image.channels);
}

}  // namespace trainer
