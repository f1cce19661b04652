#include "dataset/phantom.h"

#include <cmath>

#include "base/file_system.h"
#include "base/json.h"
#include "base/random.h"
#include "formats/scan.h"
#include "image/geometry.h"

namespace trainer {
namespace {

struct Ellipsoid {
  Real3 centre;
  Real3 radii;

  bool holds(const Real3& point) const {
    double sum = 0;
    for (int axis = 0; axis < 3; ++axis) sum += std::pow((point[axis] - centre[axis]) / radii[axis], 2);
    return sum < 1;
  }
};

Ellipsoid draw_ellipsoid(Random& random, const Real3& near, double spread, double low, double high) {
  Ellipsoid shape{};
  for (int axis = 0; axis < 3; ++axis) {
    shape.centre[axis] = near[axis] + random.uniform(-spread, spread);
    shape.radii[axis] = random.uniform(low, high);
  }
  return shape;
}

void write_phantom(const fs::path& image_path, const fs::path& label_path, int number) {
  Random random(Key(0).with("phantom").with(number));
  Grid grid;
  for (int axis = 0; axis < 3; ++axis) {
    grid.affine[axis][axis] = random.uniform(1.8, 2.2);
    grid.shape[axis] = 29 + random.below(6);
    grid.affine[axis][3] = -grid.affine[axis][axis] * static_cast<double>(grid.shape[axis]) / 2;
  }
  if (number % 2 == 0) grid = reorient(grid, {.source = {2, 0, 1}, .flipped = {true, false, true}});
  const Ellipsoid organ = draw_ellipsoid(random, {}, 6, 13, 20);
  const Ellipsoid lesion = draw_ellipsoid(random, organ.centre, 4, 5, 8);
  const Ellipsoid look_alike = draw_ellipsoid(random, {22, 22, 0}, 5, 5, 8);

  Image image(grid.shape, 1);
  Labels labels(grid.shape, 1);
  random.fill_normal(image.voxels, 20);
  for (std::int64_t i = 0; i < product(grid.shape); ++i) {
    const Int3 index{i % grid.shape[0], i / grid.shape[0] % grid.shape[1], i / (grid.shape[0] * grid.shape[1])};
    Real3 point{};
    for (int row = 0; row < 3; ++row) {
      point[row] = grid.affine[row][3];
      for (int axis = 0; axis < 3; ++axis) point[row] += grid.affine[row][axis] * static_cast<double>(index[axis]);
    }
    const int label = lesion.holds(point) ? 2 : static_cast<int>(organ.holds(point));
    labels.voxels[i] = static_cast<std::uint16_t>(label);
    image.voxels[i] += std::array<float, 3>{40, 100, 150}[label == 0 && look_alike.holds(point) ? 2 : label];
  }
  const std::string header = header_for(grid);
  write_durably(real_file_system(), image_path, encode_scan(bytes_of(header), image));
  write_durably(real_file_system(), label_path, encode_labels(bytes_of(header), labels));
}

}  // namespace

void write_phantoms(const fs::path& folder, int count) {
  make_directories(real_file_system(), folder / "imagesTr");
  make_directories(real_file_system(), folder / "labelsTr");
  Json training = Json::array();
  for (int number = 1; number <= count; ++number) {
    const auto image = fmt::format("imagesTr/phantom_{:03}.nii.gz", number);
    const auto label = fmt::format("labelsTr/phantom_{:03}.nii.gz", number);
    write_phantom(folder / image, folder / label, number);
    training.push_back({{"image", image}, {"label", label}});
  }
  const Json dataset{{"name", "Phantoms"},
                     {"modality", {{"0", "CT"}}},
                     {"labels", {{"0", "background"}, {"1", "organ"}, {"2", "lesion"}}},
                     {"training", training}};
  write_durably(real_file_system(), folder / "dataset.json", to_pretty(dataset));
}

}  // namespace trainer
