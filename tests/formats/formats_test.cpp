#include <numeric>
#include <opencv2/core/ocl.hpp>
#include <opencv2/core/utility.hpp>

#include "base/read_file.h"
#include "formats/compression.h"
#include "formats/labels.h"
#include "formats/libraries.h"
#include "formats/tiff_file.h"
#include "system/text.h"
#include "tests/support.h"

namespace trainer {
namespace {

class Nifti : public testing::Test {
 protected:
  Nifti() {
    std::iota(image.voxels.begin(), image.voxels.end(), 0);
    zipped = encode_scan(bytes_of(header_for({.shape = image.shape})), image);
    plain = text_of(gunzip(bytes_of(zipped), 1 << 20, "a").bytes);
  }

  TempFolder folder;
  Image image{{5, 4, 3}, 1};
  std::string zipped;
  std::string plain;
};

TEST_F(Nifti, IsReadByItsContentsNotItsName) {
  folder.write("a.nii", "not this one");
  EXPECT_EQ(read_scan(folder.write("a.nii.gz", zipped)).image, image);
  EXPECT_EQ(read_scan(folder.write("b.nii", zipped)).image, image);
  EXPECT_EQ(read_scan(folder.write("c.NII.GZ", plain)).image, image);
  const std::string members = gzip(bytes_of(plain).first(400)) + gzip(bytes_of(plain).subspan(400));
  EXPECT_EQ(read_scan(folder.write("d.nii.gz", members)).image, image);
}

TEST_F(Nifti, EveryTruncationIsRefused) {
  for (const std::string& file : {plain, zipped}) {
    for (std::size_t size = 0; size < file.size(); ++size) {
      ASSERT_THROW(read_scan(folder.write("a.nii", file.substr(0, size))), BadFile) << size;
    }
  }
}

TEST_F(Nifti, NoFlippedBitInAGzipGivesOtherVoxels) {
  for (std::size_t bit = 0; bit < 8 * zipped.size(); ++bit) {
    std::string damaged = zipped;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    Image read = image;
    error_of([&] { read = read_scan(folder.write("a.nii.gz", damaged)).image; });
    ASSERT_EQ(read, image) << bit;
  }
}

TEST(Tiff, PropertyADamagedStackIsRefusedOrReadWithinItsLimits) {
  const TempFolder folder;
  Labels labels({9, 7, 3}, 1);
  std::iota(labels.voxels.begin(), labels.voxels.end(), 200);
  const std::string whole = encode_tiff_stack(labels, {0.5, 0.5, 2});
  EXPECT_EQ(read_labels(folder.write("a.tif", whole)).labels, labels);
  Random random(Key(6));
  for (int i = 0; i < 3000; ++i) {
    const std::string error = error_of([&] { read_scan(folder.write("a.tif", mutate(whole, random))); });
    ASSERT_TRUE(error == "no error" || error.find("a.tif") != std::string::npos) << error;
  }
}

TEST_F(Nifti, PropertyADamagedHeaderIsRefusedOrReadWithinTheFile) {
  Random random(Key(5));
  for (int i = 0; i < 5000; ++i) {
    const std::string damaged = mutate(plain, random);
    std::size_t voxels = 0;
    const std::string error = error_of([&] { voxels = read_scan(folder.write("a.nii", damaged)).image.voxels.size(); });
    ASSERT_TRUE(error == "no error" || error.starts_with("65: ")) << error;
    ASSERT_LE(voxels, damaged.size());
  }
}

TEST(OpenCv, HasNoThreadsAndNoOpenCl) {
  quiet_image_libraries();
  EXPECT_LE(cv::getNumThreads(), 1);
  EXPECT_FALSE(cv::ocl::useOpenCL());
}

}  // namespace
}  // namespace trainer
