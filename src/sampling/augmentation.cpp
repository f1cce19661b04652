#include "sampling/augmentation.h"

namespace trainer {

codec::Codec<std::vector<int>> axis_list() { return codec::list(codec::choice<int>({"x", "y", "z"}), 0, 3); }

void Augmentation::bind(KeyBinder& key) {
  using namespace codec;
  key("augment.rotate", rotate, fraction());
  key("augment.rotate_degrees", rotate_degrees, or_auto(real(0, 180)));
  key("augment.rotate_axes", rotate_axes, or_auto(axis_list()));
  key.now_auto("augment.overhang", overhang, boolean());
  key("augment.zoom", zoom, fraction());
  key.now_auto("augment.zoom_range", zoom_range, range(0.1, 10));
  key("augment.mirror", mirror, fraction());
  key.now_auto("augment.mirror_axes", mirror_axes, axis_list());
  key("augment.noise", noise, fraction());
  key("augment.noise_range", noise_range, range(0, 10));
  key.now_auto("augment.blur", blur, fraction());
  key("augment.blur_range", blur_range, range(0.1, 10));
  key("augment.brightness", brightness, fraction());
  key("augment.brightness_range", brightness_range, range(0.1, 10));
  key("augment.contrast", contrast, fraction());
  key("augment.contrast_range", contrast_range, range(0.1, 10));
  key.now_auto("augment.low_resolution", low_resolution, fraction());
  key("augment.low_resolution_range", low_resolution_range, range(0.1, 1));
  key("augment.gamma", gamma, fraction());
  key.now_auto("augment.inverted_gamma", inverted_gamma, fraction());
  key("augment.gamma_range", gamma_range, range(0.1, 10));
}

}  // namespace trainer
