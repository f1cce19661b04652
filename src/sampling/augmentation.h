#pragma once

#include <optional>
#include <vector>

#include "config/key.h"

namespace trainer {

// The value of augment.mirror_axes.
codec::Codec<std::vector<int>> axis_list();

// The `augment` keys for patches of scans. The defaults are nnU-Net's.
struct Augmentation {
  void bind(KeyBinder& key);

  // The probability of each transform:
  double rotate = 0.2;
  double zoom = 0.2;
  double mirror = 0.5;
  double noise = 0.1;
  double blur = 0.2;
  double brightness = 0.15;
  double contrast = 0.15;
  double low_resolution = 0.25;
  double gamma = 0.3;
  double inverted_gamma = 0.1;

  // The strength of each:
  std::optional<double> rotate_degrees;         // if empty, it is 180 about one axis and 30 about several
  std::optional<std::vector<int>> rotate_axes;  // if empty, as in runs of earlier releases, the patch's shape decides
  Range zoom_range{0.7, 1.4};
  std::vector<int> mirror_axes{0, 1, 2};
  Range noise_range{0, 0.1};
  Range blur_range{0.5, 1};
  Range brightness_range{0.75, 1.25};
  Range contrast_range{0.75, 1.25};
  Range low_resolution_range{0.5, 1};
  Range gamma_range{0.7, 1.5};

  bool overhang = false;  // whether a patch is centred on its foreground voxel even at the scan's edge
};

}  // namespace trainer
