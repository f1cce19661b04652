#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "image/volume.h"

namespace trainer {

// Where `predict` writes masks. Beside each mask is a stamp of the files that it came from, so that a stopped
// prediction resumes, but another scan of the same name is not skipped.
class MaskFolder {
 public:
  explicit MaskFolder(fs::path path) : path_(std::move(path)) {}

  // Take it before the files are read.
  static std::string stamp(const std::vector<std::string>& files);

  bool is_finished(const std::string& id, const std::vector<std::string>& files) const;
  void write(const std::string& id, const std::string& stamp, const MaskFile& mask, const Json& probabilities) const;

 private:
  fs::path stamp_path(const std::string& id) const { return path_ / ".inputs" / id; }

  fs::path path_;
};

}  // namespace trainer
