#include "formats/dicom_slice.h"

#include <gdcmImageHelper.h>
#include <gdcmImageReader.h>
#include <gdcmTrace.h>

#include <sstream>

#include "formats/voxels.h"
#include "image/geometry.h"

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

std::string text_at(const gdcm::DataSet& data, std::uint16_t group, std::uint16_t element) {
  const gdcm::Tag tag(group, element);
  const gdcm::ByteValue* value = data.FindDataElement(tag) ? data.GetDataElement(tag).GetByteValue() : nullptr;
  return value != nullptr ? std::string(value->GetPointer(), value->GetLength()) : "";
}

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

Image read_pixels(const gdcm::Image& image, const fs::path& path) {
  const gdcm::PixelFormat& format = image.GetPixelFormat();
  if (image.GetNumberOfDimensions() > 2 && image.GetDimension(2) > 1) {
    throw BadFile(path, "holds {} frames, but a series is read from one file a slice. Convert it with dcm2niix.",
                  image.GetDimension(2));
  }
  const auto colours = image.GetPhotometricInterpretation().GetType();
  if (colours != gdcm::PhotometricInterpretation::MONOCHROME2 &&
      colours != gdcm::PhotometricInterpretation::MONOCHROME1) {
    throw BadFile(path, "is in colour, as a screen shot is. Remove it, or convert it with dcm2niix.");
  }
  const Storage storage{.shape = {image.GetColumns(), image.GetRows(), 1},
                        .type = type_of(format, path),
                        .slope = image.GetSlope(),
                        .intercept = image.GetIntercept()};
  const std::size_t size = size_in_bytes(storage, path);
  const gdcm::ByteValue* native = image.GetDataElement().GetByteValue();
  const bool complete = native == nullptr || native->GetLength() >= image.GetBufferLength();
  std::string pixels(complete ? image.GetBufferLength() : 0, '\0');
  if (!complete || !image.GetBuffer(pixels.data())) {
    throw BadFile(path, "its pixels are truncated or cannot be decoded. Copy it again, or convert it with dcm2niix.");
  }
  if (format.GetBitsAllocated() == 1) {
    std::string bits(std::min(size, 8 * pixels.size()), '\0');
    for (std::size_t i = 0; i < bits.size(); ++i) bits[i] = static_cast<char>((pixels[i / 8] >> (i % 8)) & 1);
    pixels = std::move(bits);
  }
  return decode_voxels(bytes_of(pixels), storage, path);
}

}  // namespace

std::optional<DicomSlice> decode_dicom_slice(Bytes file, const fs::path& path) {
  gdcm::Trace::WarningOff();
  gdcm::Trace::ErrorOff();
  gdcm::ImageHelper::SetForceRescaleInterceptSlope(true);  // also for MR, as pydicom has it

  WatchedFile buffer(file);
  std::istream stream(&buffer);
  gdcm::ImageReader reader;
  reader.SetStream(stream);
  const bool is_image = reader.Read();
  const gdcm::DataSet& data = reader.GetFile().GetDataSet();
  const gdcm::FileMetaInformation& meta = reader.GetFile().GetHeader();
  const bool truncated = buffer.ended_early() && !meta.GetDataSetTransferSyntax().IsEncoded();
  gdcm::MediaStorage kind;
  if (!is_image && !truncated && kind.SetFromHeader(meta) && !gdcm::MediaStorage::IsImage(kind)) return std::nullopt;
  if (!is_image || truncated) throw BadFile(path, "is truncated or damaged. Copy or download it again.");

  const gdcm::Image& image = reader.GetImage();
  DicomSlice slice{
      .path = path, .series = text_at(data, 0x20, 0xe), .affine_lps = {}, .image = read_pixels(image, path)};
  for (int row = 0; row < 3; ++row) {
    for (int axis = 0; axis < 2; ++axis) {
      slice.affine_lps[row][axis] = image.GetDirectionCosines((3 * axis) + row) * image.GetSpacing(axis);
    }
    slice.affine_lps[row][3] = image.GetOrigin(row);
  }
  set_normal(slice.affine_lps);
  const bool has_functional_groups = data.FindDataElement(gdcm::Tag(0x5200, 0x9229));
  slice.has_geometry =
      has_functional_groups || !(text_at(data, 0x28, 0x30).empty() || text_at(data, 0x20, 0x37).empty());
  return slice;
}

}  // namespace trainer
