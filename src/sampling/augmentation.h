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

  // With nnU-Net's value for each key that is `auto`. Sampling needs them all, but for rotate_degrees.
  Augmentation resolved() const;

  // The probability of each transform:
  Auto<double> rotate;
  Auto<double> zoom;
  double mirror = 0.5;
  double noise = 0.1;
  Auto<double> blur;
  Auto<double> brightness;
  Auto<double> contrast;
  Auto<double> low_resolution;
  Auto<double> gamma;
  Auto<double> inverted_gamma;

  // The strength of each:
  Auto<double> rotate_degrees;  // if empty, it is 180 about one axis and 30 about several
  Auto<std::vector<int>> rotate_axes;
  Auto<Range> zoom_range;
  Auto<double> stretch;    // of each axis on its own, in a patch that is scaled
  Auto<double> translate;  // as a fraction of the patch, in one that is scaled
  Auto<std::vector<int>> mirror_axes;
  Range noise_range{0, 0.1};
  Range blur_range{0.5, 1};
  Range brightness_range{0.75, 1.25};
  Range contrast_range{0.75, 1.25};
  Range low_resolution_range{0.5, 1};
  Range gamma_range{0.7, 1.5};

  Auto<bool> overhang;  // whether a patch is centred on its foreground voxel even at the scan's edge
};

}  // namespace trainer
