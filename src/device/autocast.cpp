#include "device/autocast.h"

#include <ATen/autocast_mode.h>

namespace trainer {

Autocast::Autocast(c10::Device device, Precision precision) : type_(device.type()) {
  if (precision == Precision::fp32) return;
  at::autocast::set_autocast_dtype(type_, precision == Precision::bf16 ? at::kBFloat16 : at::kHalf);
  at::autocast::set_autocast_enabled(type_, true);
}

Autocast::~Autocast() {
  at::autocast::set_autocast_enabled(type_, false);
  at::autocast::clear_cache();  // or the next pass would use this one's casts of the weights
}

}  // namespace trainer
