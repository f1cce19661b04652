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
  std::error_code ignored;
  const fs::path dictionary = fs::read_symlink("/proc/self/exe", ignored).parent_path() / "../share/dicom.dic";
  if (fs::exists(dictionary, ignored)) ::setenv("DCMDICTPATH", dictionary.c_str(), 1);  // a package brings DCMTK's own
  cv::setNumThreads(0);
  cv::ocl::setUseOpenCL(false);
}

Json image_library_versions() {
  return {{"itk", fmt::format("{}.{}.{}", ITK_VERSION_MAJOR, ITK_VERSION_MINOR, ITK_VERSION_PATCH)},
          {"opencv", cv::getVersionString()}};
}

}  // namespace trainer
