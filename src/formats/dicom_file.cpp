#include "formats/dicom_file.h"

#include <gdcmImageHelper.h>
#include <gdcmImageReader.h>
#include <gdcmSequenceOfItems.h>
#include <gdcmTrace.h>
#include <iconv.h>

#include <cmath>
#include <cstring>
#include <sstream>

#include "system/text.h"

namespace trainer {
namespace {

// GDCM fills the missing part of a truncated file with zeros, so its reads are watched.
class WatchedFile : public std::stringbuf {
 public:
  explicit WatchedFile(Bytes file) : std::stringbuf(std::string(text_of(file)), std::ios::in) {}

  bool ended_early() const { return ended_early_; }

 protected:
  std::streamsize xsgetn(char* to, std::streamsize wanted) override {
    constexpr std::streamsize tag_size = 4;  // looking for one more element is how it finds the end
    const std::streamsize got = std::stringbuf::xsgetn(to, wanted);
    ended_early_ |= got < wanted && (got > 0 || wanted > tag_size);
    return got;
  }

 private:
  bool ended_early_ = false;
};

VoxelType type_of(const gdcm::PixelFormat& format, const fs::path& path) {
  switch (format.GetScalarType()) {
    case gdcm::PixelFormat::SINGLEBIT:
    case gdcm::PixelFormat::UINT8: return VoxelType::u8;
    case gdcm::PixelFormat::INT8: return VoxelType::i8;
    case gdcm::PixelFormat::UINT16: return VoxelType::u16;
    case gdcm::PixelFormat::INT16: return VoxelType::i16;
    case gdcm::PixelFormat::UINT32: return VoxelType::u32;
    case gdcm::PixelFormat::INT32: return VoxelType::i32;
    default: throw BadFile(path, "has pixels of {} bits. Convert it with dcm2niix.", format.GetBitsAllocated());
  }
}

gdcm::Tag tag_of(Dicom tag) { return {static_cast<std::uint32_t>(tag)}; }

void read_whole(gdcm::Reader& reader, Bytes file, const fs::path& path) {
  gdcm::Trace::WarningOff();
  gdcm::Trace::ErrorOff();
  gdcm::ImageHelper::SetForceRescaleInterceptSlope(true);  // also for MR, as pydicom has it
  WatchedFile buffer(file);
  std::istream stream(&buffer);
  reader.SetStream(stream);
  if (reader.Read() && (!buffer.ended_early() || reader.GetFile().GetHeader().GetDataSetTransferSyntax().IsEncoded()))
    return;
  throw BadFile(path, "is truncated or damaged. Copy or download it again.");
}

constexpr std::string_view label_map_class = "1.2.840.10008.5.1.4.1.1.66.7";

// GDCM decodes no pixels for a SOP class that it does not know. That of any other SEG ends in 4.
std::string as_plain_segmentation(Bytes file) {
  std::string bytes(text_of(file));
  for (std::size_t at = 0; (at = bytes.find(label_map_class, at)) != std::string::npos;)
    bytes[at + label_map_class.size() - 1] = '4';
  return bytes;
}

// Frames of single bits follow each other without padding.
std::string unpack_bits(std::string_view packed, std::size_t count) {
  std::string values(std::min(count, 8 * packed.size()), '\0');
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<char>((packed[i / 8] >> (i % 8)) & 1);
  return values;
}

std::string decode_pixels(const gdcm::Image& image, std::size_t size, const fs::path& path) {
  const gdcm::ByteValue* native = image.GetDataElement().GetByteValue();
  std::string bytes;
  if (native != nullptr && image.GetPixelFormat().GetBitsAllocated() == 1) {
    bytes = unpack_bits({native->GetPointer(), native->GetLength()}, size);
  } else if (native == nullptr || native->GetLength() >= image.GetBufferLength()) {
    bytes.resize(image.GetBufferLength());
    if (!image.GetBuffer(bytes.data())) bytes.clear();
  }
  if (bytes.size() >= size) return bytes;
  throw BadFile(path, "its pixels are truncated or cannot be decoded. Copy it again, or convert it with dcm2niix.");
}

// iconv's name for the last of a file's character sets, by its number in the ISO register.
std::string iconv_name(const std::string& character_set) {
  static const std::map<std::string, std::string> names{
      {"", "CP1252"},        {"6", "CP1252"},        {"100", "CP1252"},       {"101", "ISO-8859-2"},
      {"109", "ISO-8859-3"}, {"110", "ISO-8859-4"},  {"144", "ISO-8859-5"},   {"127", "ISO-8859-6"},
      {"126", "ISO-8859-7"}, {"138", "ISO-8859-8"},  {"148", "ISO-8859-9"},   {"203", "ISO-8859-15"},
      {"166", "TIS-620"},    {"13", "SHIFT_JIS"},    {"87", "ISO-2022-JP-2"}, {"159", "ISO-2022-JP-2"},
      {"192", "UTF-8"},      {"GB18030", "GB18030"}, {"GBK", "GBK"}};
  const auto found = names.find(character_set.substr(character_set.rfind(' ') + 1));
  return found == names.end() ? "ASCII" : found->second;
}

}  // namespace

bool DicomItem::has(Dicom tag) const { return data_ && data_->FindDataElement(tag_of(tag)); }

std::string_view DicomItem::value(Dicom tag) const {
  const gdcm::ByteValue* stored = has(tag) ? data_->GetDataElement(tag_of(tag)).GetByteValue() : nullptr;
  return stored != nullptr ? std::string_view(stored->GetPointer(), stored->GetLength()) : "";
}

std::string DicomItem::text(Dicom tag) const {
  const std::string_view padded = value(tag);
  return std::string(trim(padded.substr(0, padded.find('\0'))));
}

std::vector<double> DicomItem::numbers(Dicom tag) const {
  std::vector<double> values;
  const std::string all = text(tag);
  for (const std::string_view part : split(all, '\\')) {
    const std::string_view word = trim(part);
    const auto number = parse_number<double>(word.substr(word.starts_with('+') ? 1 : 0));
    if (!number || !std::isfinite(*number)) return {};
    values.push_back(*number);
  }
  return values;
}

std::optional<int> DicomItem::unsigned_short(Dicom tag) const {
  std::uint16_t number = 0;
  if (value(tag).size() < sizeof number) return std::nullopt;
  std::memcpy(&number, value(tag).data(), sizeof number);
  return number;
}

std::vector<DicomItem> DicomItem::items(Dicom tag) const {
  std::vector<DicomItem> all;
  if (!has(tag)) return all;
  const gdcm::SmartPointer<gdcm::SequenceOfItems> sequence = data_->GetDataElement(tag_of(tag)).GetValueAsSQ();
  for (std::size_t number = 1; sequence != nullptr && number <= sequence->GetNumberOfItems(); ++number) {
    all.emplace_back(std::make_shared<const gdcm::DataSet>(sequence->GetItem(number).GetNestedDataSet()));
  }
  return all;
}

DicomItem DicomItem::first(Dicom tag) const {
  const std::vector<DicomItem> all = items(tag);
  return all.empty() ? DicomItem() : all[0];
}

DicomItem DicomFrame::source_of(Dicom group, Dicom tag) const {
  for (const DicomItem* groups : {&own, &shared}) {
    if (DicomItem item = groups->first(group); item.has(tag)) return item;
  }
  return file;
}

Bytes DicomPixels::frame(std::int64_t index) const {
  const std::size_t size = size_in_bytes(storage, "");
  return bytes_of(bytes).subspan(index * size, size);
}

DicomFile::DicomFile(Bytes file, fs::path path) : file_(file), path_(std::move(path)) {
  gdcm::Reader reader;
  read_whole(reader, file, path_);
  static_cast<DicomItem&>(*this) = DicomItem(std::make_shared<const gdcm::DataSet>(reader.GetFile().GetDataSet()));
  gdcm::MediaStorage kind;
  is_image_ =
      has(Dicom::rows) || !kind.SetFromHeader(reader.GetFile().GetHeader()) || gdcm::MediaStorage::IsImage(kind);
}

std::vector<DicomFrame> DicomFile::frames() const {
  std::vector<DicomItem> groups = items(Dicom::per_frame_functional_groups);
  if (groups.empty()) groups.emplace_back();
  const DicomItem shared = first(Dicom::shared_functional_groups);
  std::vector<DicomFrame> all;
  for (const DicomItem& own : groups)
    all.push_back({.own = own, .shared = shared, .file = static_cast<const DicomItem&>(*this)});
  return all;
}

DicomPixels DicomFile::pixels() const {
  gdcm::ImageReader reader;
  const std::string renamed = text(Dicom::sop_class_uid) == label_map_class ? as_plain_segmentation(file_) : "";
  read_whole(reader, renamed.empty() ? file_ : bytes_of(renamed), path_);
  const gdcm::Image& image = reader.GetImage();
  const gdcm::PixelFormat& format = image.GetPixelFormat();
  const auto colours = image.GetPhotometricInterpretation().GetType();
  const bool is_inverted = colours == gdcm::PhotometricInterpretation::MONOCHROME1;
  const bool is_label_map = colours == gdcm::PhotometricInterpretation::PALETTE_COLOR && has(Dicom::segments);
  if (colours != gdcm::PhotometricInterpretation::MONOCHROME2 && !is_inverted && !is_label_map)
    throw BadFile(path_, "is in colour, as a screen shot is. Remove it, or convert it with dcm2niix.");
  DicomPixels pixels{.storage = {.shape = {image.GetColumns(), image.GetRows(), 1},
                                 .type = type_of(format, path_),
                                 .slope = image.GetSlope(),
                                 .intercept = image.GetIntercept()},
                     .frames = image.GetNumberOfDimensions() > 2 ? image.GetDimension(2) : 1};
  const auto size = static_cast<double>(size_in_bytes(pixels.storage, path_)) * static_cast<double>(pixels.frames);
  if (size > static_cast<double>(usable_memory()))
    throw BadFile(path_, "its {} frames do not fit in memory. Is it damaged?", pixels.frames);
  pixels.bytes = decode_pixels(image, static_cast<std::size_t>(size), path_);
  if (is_inverted)
    pixels.inversion = format.GetPixelRepresentation() == 0 ? std::ldexp(1, format.GetBitsStored()) - 1 : -1;
  for (int row = 0; row < 3; ++row) {
    for (int axis = 0; axis < 2; ++axis)
      pixels.affine_lps[row][axis] = image.GetDirectionCosines((3 * axis) + row) * image.GetSpacing(axis);
    pixels.affine_lps[row][3] = image.GetOrigin(row);
  }
  return pixels;
}

std::string DicomFile::to_utf8(const std::string& text) const {
  const std::string character_set = this->text(Dicom::specific_character_set);
  if (std::ranges::all_of(text, [](unsigned char letter) { return letter >= ' ' && letter < 128; })) return text;
  std::string input = text;
  std::string output(4 * text.size(), '\0');
  char* from = input.data();
  char* to = output.data();
  std::size_t left = input.size();
  std::size_t room = output.size();
  iconv_t converter = ::iconv_open("UTF-8", iconv_name(character_set).c_str());
  if (reinterpret_cast<std::intptr_t>(converter) != -1) {
    ::iconv(converter, &from, &left, &to, &room);
    ::iconv_close(converter);
  }
  if (left == 0) return output.substr(0, output.size() - room);
  throw BadFile(path_, "has a text that cannot be read in its character set, \"{}\". Convert it with dcmconv +U8.",
                character_set);
}

}  // namespace trainer
