#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/json.h"

namespace trainer {

// Where `predict` writes. Beside each mask is a stamp of the files that it came from, so that a stopped prediction
// goes on, but another scan of the same name is not skipped.
class MaskFolder {
 public:
  // Throws Error if the folder holds scans that were not written under this `identity`.
  MaskFolder(fs::path path, const std::string& identity);

  // Take it before the files are read.
  static std::string stamp(const std::vector<std::string>& files);

  bool is_finished(const std::string& id, const std::vector<std::string>& files) const;
  void write(const std::string& id, const std::string& stamp, const std::string& mask, const Json& probabilities) const;

 private:
  fs::path mask_path(const std::string& id) const { return path_ / (id + ".nii.gz"); }
  fs::path stamp_path(const std::string& id) const { return path_ / ".inputs" / id; }

  fs::path path_;
};

}  // namespace trainer
