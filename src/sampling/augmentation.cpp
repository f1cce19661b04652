#include "sampling/augmentation.h"

namespace trainer {

codec::Codec<std::vector<int>> axis_list() { return codec::list(codec::choice<int>({"x", "y", "z"}), 0, 3); }

Augmentation Augmentation::resolved() const {
  Augmentation all = *this;
  all.rotate = rotate.value_or(0.2);
  all.zoom = zoom.value_or(0.2);
  all.blur = blur.value_or(0.2);
  all.brightness = brightness.value_or(0.15);
  all.contrast = contrast.value_or(0.15);
  all.low_resolution = low_resolution.value_or(0.25);
  all.gamma = gamma.value_or(0.3);
  all.inverted_gamma = inverted_gamma.value_or(0.1);
  all.rotate_axes = rotate_axes.value_or(std::vector{0, 1, 2});
  all.zoom_range = zoom_range.value_or(Range{0.7, 1.4});
  all.stretch = stretch.value_or(0);
  all.translate = translate.value_or(0);
  all.mirror_axes = mirror_axes.value_or(std::vector{0, 1, 2});
  all.overhang = overhang.value_or(true);
  return all;
}

void Augmentation::bind(KeyBinder& key) {
  using namespace codec;
  key("augment.rotate", rotate, or_auto(fraction()));
  key("augment.rotate_degrees", rotate_degrees, or_auto(real(0, 180)));
  key("augment.rotate_axes", rotate_axes, or_auto(axis_list()));
  key("augment.overhang", overhang, or_auto(boolean()));
  key("augment.zoom", zoom, or_auto(fraction()));
  key("augment.zoom_range", zoom_range, or_auto(range(0.1, 10)));
  key("augment.stretch", stretch, or_auto(fraction()));
  key("augment.translate", translate, or_auto(fraction()));
  key("augment.mirror", mirror, fraction());
  key("augment.mirror_axes", mirror_axes, or_auto(axis_list()));
  key("augment.noise", noise, fraction());
  key("augment.noise_range", noise_range, range(0, 10));
  key("augment.blur", blur, or_auto(fraction()));
  key("augment.blur_range", blur_range, range(0.1, 10));
  key("augment.brightness", brightness, or_auto(fraction()));
  key("augment.brightness_range", brightness_range, range(0.1, 10));
  key("augment.contrast", contrast, or_auto(fraction()));
  key("augment.contrast_range", contrast_range, range(0.1, 10));
  key("augment.low_resolution", low_resolution, or_auto(fraction()));
  key("augment.low_resolution_range", low_resolution_range, range(0.1, 1));
  key("augment.gamma", gamma, or_auto(fraction()));
  key("augment.inverted_gamma", inverted_gamma, or_auto(fraction()));
  key("augment.gamma_range", gamma_range, range(0.1, 10));
}

}  // namespace trainer
