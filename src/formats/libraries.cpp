#include "formats/libraries.h"

#include <itkConfigure.h>

#include <cstdlib>
#include <opencv2/core/ocl.hpp>
#include <opencv2/core/utility.hpp>
#include <opencv2/core/utils/logger.hpp>

#include "formats/complaints.h"

namespace trainer {

void quiet_image_libraries() {
  Complaints::install();
  ::setenv("OPENCV_OPENCL_RUNTIME", "disabled", 0);
  cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
  cv::setNumThreads(0);
  cv::ocl::setUseOpenCL(false);
}

Json image_library_versions() {
  return {{"itk", fmt::format("{}.{}.{}", ITK_VERSION_MAJOR, ITK_VERSION_MINOR, ITK_VERSION_PATCH)},
          {"opencv", cv::getVersionString()}};
}

}  // namespace trainer
