#pragma once

#include "base/json.h"

namespace trainer {

// Turns OpenCV's threads and OpenCL off: the loader's threads are the only parallelism in the data path.
void quiet_image_libraries();

Json image_library_versions();

}  // namespace trainer
