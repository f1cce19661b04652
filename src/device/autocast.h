#pragma once

#include <c10/core/Device.h>

#include "config/config.h"

namespace trainer {

// While it lives, convolutions on this thread compute in `precision`. Weights stay in fp32.
class Autocast {
 public:
  Autocast(c10::Device device, Precision precision);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType type_;
};

}  // namespace trainer
