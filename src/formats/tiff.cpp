#include <pugixml.hpp>

#include "base/file_system.h"
#include "base/json.h"
#include "formats/readers.h"
#include "formats/text_header.h"
#include "formats/tiff_file.h"
#include "formats/voxels.h"
#include "system/text.h"

// What the pages of a TIFF file mean, as ImageJ, OME, tifffile and nnU-Net say it.
namespace trainer {
namespace {

struct PageLayout {
  std::int64_t size_of(char axis) const { return sizes.contains(axis) ? sizes.at(axis) : 1; }
  double millimetres_in(const std::string& unit);

  std::string order = "Z";  // of the axes Z, C and T, the fastest first
  std::map<char, std::int64_t> sizes;
  std::optional<Real3> spacing = {};  // in millimetres
  std::string unknown_unit = {};
};

// 1 for no unit, or for one that is no known length.
double PageLayout::millimetres_in(const std::string& unit) {
  static const std::map<std::string, double> units{
      {"", 1},          {"pixel", 1},       {"pixels", 1},   {"pm", 1e-9},     {"\u00c5", 1e-7},
      {"\u212b", 1e-7}, {"\\u00C5", 1e-7},  {"nm", 1e-6},    {"um", 1e-3},     {"µm", 1e-3},
      {"μm", 1e-3},     {"\\u00B5m", 1e-3}, {"\xb5m", 1e-3}, {"micron", 1e-3}, {"microns", 1e-3},
      {"mm", 1},        {"cm", 10},         {"m", 1000},     {"inch", 25.4}};
  if (units.contains(unit)) return units.at(unit);
  unknown_unit = unit;
  return 1;
}

PageLayout imagej_layout(const TiffFile& file, const fs::path& path) {
  TextHeader header(path);
  for (const std::string_view line : split(file.description(), '\n')) {
    const auto equals = line.find('=');
    if (equals != std::string_view::npos) header.add(line.substr(0, equals), line.substr(equals + 1));
  }
  const std::int64_t images = header.integer("images", file.pages());
  PageLayout layout{.order = "CZT",
                    .sizes = {{'C', header.integer("channels", 1)}, {'T', header.integer("frames", 1)}}};
  layout.sizes['Z'] = header.integer("slices", layout.sizes['C'] == 1 && layout.sizes['T'] == 1 ? images : 1);
  if (!header.has("unit") && !header.has("spacing")) return layout;
  const double unit = layout.millimetres_in(header.text("unit", ""));
  const auto [across, down] = file.pixels_per_unit();
  const double step = header.has("spacing") ? std::abs(header.numbers("spacing", 1)[0]) : 1;
  layout.spacing = {across > 0 ? unit / across : unit, down > 0 ? unit / down : unit,
                    step * (header.has("zunit") ? layout.millimetres_in(header.text("zunit")) : unit)};
  return layout;
}

PageLayout ome_layout(const TiffFile& file, std::int64_t bands, const fs::path& path) {
  pugi::xml_document document;
  if (!document.load_string(file.description().c_str()))
    throw BadFile(path, "its OME metadata is damaged. Export it again.");
  const pugi::xpath_node_set images = document.select_nodes("//*[local-name()='Pixels']");
  if (images.size() != 1)
    throw BadFile(path, "its OME metadata describes {} images. Export each as a file of its own.", images.size());
  const pugi::xml_node pixels = images[0].node();
  const std::string order = pixels.attribute("DimensionOrder").as_string("XYZCT");
  PageLayout layout{.order = order.substr(std::min<std::size_t>(order.size(), 2)), .sizes = {}};
  for (const char axis : {'Z', 'C', 'T'})
    layout.sizes[axis] = pixels.attribute(fmt::format("Size{}", axis).c_str()).as_llong(1);
  layout.sizes['C'] = std::max<std::int64_t>(layout.sizes['C'] / bands, 1);  // it counts the bands of a page too
  if (pixels.attribute("PhysicalSizeX").empty()) return layout;
  for (int axis = 0; double& step : layout.spacing.emplace()) {
    const std::string name = fmt::format("PhysicalSize{}", "XYZ"[axis++]);
    step = pixels.attribute(name.c_str()).as_double(1) *
           layout.millimetres_in(pixels.attribute((name + "Unit").c_str()).as_string("µm"));
  }
  return layout;
}

// tifffile notes the array's shape, and its axes if it was told them. The pages are the first axes.
PageLayout shaped_layout(const Json& description, std::int64_t pages, const fs::path& path) {
  const std::string axes = description.contains("axes") && description["axes"].is_string() ? description["axes"] : "";
  PageLayout layout{.order = "", .sizes = {}};
  std::int64_t counted = 1;
  for (std::size_t i = 0; i < description["shape"].size() && counted < pages; ++i) {
    const Json& size = description["shape"][i];
    if (!size.is_number_unsigned() || size <= 1 || size > pages) continue;
    if (i < axes.size() && (axes[i] == 'Y' || axes[i] == 'X')) {
      throw BadFile(path, "has the axes {}, but stores a page for each {}. Save it with planarconfig='contig'.", axes,
                    axes[i]);
    }
    const char axis = i < axes.size() && (axes[i] == 'C' || axes[i] == 'T') ? axes[i] : 'Z';
    if (!layout.sizes.emplace(axis, size).second) {
      throw BadFile(
          path,
          "holds an array of shape {}, and does not say which axis has the channels. Save it with axes such as ZCYX.",
          to_line(description["shape"]));
    }
    layout.order.insert(0, 1, axis);
    counted *= size.get<std::int64_t>();
  }
  return counted == pages ? layout : PageLayout{.sizes = {{'Z', pages}}};  // it was written page by page
}

PageLayout layout_of(const TiffFile& file, std::int64_t bands, const fs::path& path) {
  const std::string& description = file.description();
  if (description.starts_with("ImageJ=")) return imagej_layout(file, path);
  if (trim(description).ends_with("OME>")) return ome_layout(file, bands, path);
  const Json shaped = Json::parse(description.size() < 1 << 16 ? description : "", nullptr, /*allow_exceptions=*/false);
  if (shaped.contains("shape") && shaped["shape"].is_array()) return shaped_layout(shaped, file.pages(), path);
  return {.sizes = {{'Z', file.pages()}}};
}

void check_layout(const PageLayout& layout, std::int64_t pages, const fs::path& path) {
  double described = 1;
  for (const char axis : {'Z', 'C', 'T'}) {
    const bool is_ordered = layout.size_of(axis) == 1 || std::ranges::count(layout.order, axis) == 1;
    described *= is_ordered ? static_cast<double>(std::max<std::int64_t>(layout.size_of(axis), 0)) : 0;
  }
  if (described != static_cast<double>(pages)) {
    throw BadFile(path,
                  "has {} pages, but its metadata describes {}. Save the whole stack in one file, as BigTIFF if it has "
                  "over 4 GB.",
                  pages, described);
  }
  if (layout.size_of('T') > 1 && layout.size_of('Z') > 1)
    throw BadFile(path, "holds {} time points of a stack. Save each as a file of its own.", layout.size_of('T'));
}

// nnU-Net keeps "case.json" beside "case_0000.tif" and beside the mask "case.tif". Its first number is the pages'.
std::optional<Real3> spacing_beside(const fs::path& path, Scan& scan) {
  const std::string stem = path.stem();
  for (const std::string& name : {stem, stem.substr(0, stem.rfind("_0"))}) {
    const fs::path file = path.parent_path() / (name + ".json");
    scan.parts.push_back(file);  // even if it is absent, since adding it changes the scan
    if (!is_present(file)) continue;
    const Json json = read_json(file);
    if (!json.contains("spacing")) continue;
    const Json& spacing = json["spacing"];
    if (!spacing.is_array() || spacing.size() != 3 ||
        !std::ranges::all_of(spacing, [](const Json& step) { return step.is_number() && step > 0; }))
      throw BadFile(file, R"("spacing" must be three positive numbers, the first for the pages, such as [4, 1, 1].)");
    return Real3{spacing[2], spacing[1], spacing[0]};
  }
  return std::nullopt;
}

}  // namespace

bool is_tiff(Bytes file) {
  using namespace std::string_view_literals;
  return std::ranges::count(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}, text_of(file).substr(0, 4)) > 0;
}

Scan read_tiff(Bytes file, const fs::path& path, Reading reading) {
  TiffFile tiff(file, path);
  TiffPage page = tiff.read_page(0, reading);
  const Int3 page_shape = page.image.shape;
  const std::int64_t bands = page.image.channels;
  const PageLayout layout = layout_of(tiff, bands, path);
  check_layout(layout, tiff.pages(), path);
  const Int3 shape{page_shape[0], page_shape[1], layout.size_of('Z') * layout.size_of('T')};
  size_in_bytes({.shape = shape, .channels = bands * layout.size_of('C')}, path);

  Scan scan;
  scan.image = Image(shape, bands * layout.size_of('C'));
  for (std::int64_t index = 0; index < tiff.pages(); ++index) {
    if (index > 0) page = tiff.read_page(index, reading);
    if (page.image.shape != page_shape || page.image.channels != bands)
      throw BadFile(path, "its pages differ in size or type. Save it without previews.");
    if (scan.warnings.empty()) scan.warnings = page.warnings;
    std::map<char, std::int64_t> place;
    for (std::int64_t rest = index; const char axis : layout.order)
      place[axis] = std::exchange(rest, rest / layout.size_of(axis)) % layout.size_of(axis);
    for (std::int64_t band = 0; band < bands; ++band) {
      const auto channel = scan.image.channel((place['C'] * bands) + band);
      std::ranges::copy(page.image.channel(band), &channel[offset_of(shape, 0, 0, place['Z'] + place['T'])]);
    }
  }
  if (layout.size_of('T') > 1) scan.warnings.push_back(fmt::format("{}: its time points are read as slices.", path));
  lay_out_pages(scan);
  if (shape[2] == 1) return scan;
  const auto beside = spacing_beside(path, scan);
  if (!beside && !layout.unknown_unit.empty())
    scan.warnings.push_back(
        fmt::format("{}: its unit \"{}\" is not known, and is taken for millimetres.", path, layout.unknown_unit));
  if (const auto spacing = beside ? beside : layout.spacing) {
    scan.has_spacing = beside || layout.unknown_unit.empty();
    for (int axis = 0; axis < 3; ++axis) scan.grid.affine[axis][axis] *= (*spacing)[axis];
    scan.stored_spacing.assign(spacing->rbegin(), spacing->rend());
  }
  return scan;
}

Bitmap decode_tiff_bitmap(Bytes file, const fs::path& path) {
  TiffFile tiff(file, path);
  if (tiff.pages() > 1) throw BadFile(path, "has {} pages. Save the one to classify by itself.", tiff.pages());
  const TiffPage page = tiff.read_page(0, Reading::intensities);
  const Image& image = page.image;
  if (page.bits == 0) {
    throw BadFile(path,
                  "its pixel type has no fixed value range. Save it as greyscale or RGB, with 8 or 16 unsigned bits.");
  }
  if (image.channels != 1 && image.channels != 3)
    throw BadFile(path, "has {} bands, but an image to classify is greyscale or RGB. Save one or three.",
                  image.channels);
  const auto interleaved = [&]<class T>(std::vector<T> values) {
    const double scale = std::numeric_limits<T>::max() / static_cast<double>((1U << page.bits) - 1);
    for (std::int64_t i = 0; i < std::ssize(image.voxels); ++i) {
      values.push_back(static_cast<T>(std::lround(image.channel(i % image.channels)[i / image.channels] * scale)));
    }
    return values;
  };
  Bitmap bitmap{.width = image.shape[0], .height = image.shape[1], .channels = image.channels};
  if (page.bits <= 8) bitmap.values = interleaved(std::vector<std::uint8_t>());
  if (page.bits > 8) bitmap.values = interleaved(std::vector<std::uint16_t>());
  return bitmap;
}

}  // namespace trainer
