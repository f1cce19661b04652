#pragma once

#include <string>
#include <vector>

#include "task/segmentation/segment.h"

namespace trainer {

// Where `predict` writes masks, and what goes with them. Beside each mask is a stamp of the files that it came from, so
// that a stopped prediction resumes, but another scan of the same name is not skipped.
//
// Several threads and ranks may write at once, each another case.
class MaskFolder {
 public:
  // Keeps the references.
  MaskFolder(const PredictOptions& options, const SegmentationPlan& plan) : options_(options), plan_(plan) {}

  // Take it before the files are read.
  static std::string stamp(const std::vector<std::string>& files);

  // Whether all that the options ask for is there.
  bool is_finished(const std::string& id, const std::vector<std::string>& files) const;

  // A mask that is there under this stamp stays as it is, since someone may have corrected it.
  void write(const std::string& id, const fs::path& source, const std::string& stamp, const PreparedCase& prepared,
             Segmentation result) const;

  // volumes.csv, with every case that the folder holds. 2D images have none.
  void write_volumes() const;

 private:
  fs::path stamp_path(const std::string& id) const { return path_ / ".inputs" / id; }
  fs::path volumes_path(const std::string& id) const { return path_ / ".volumes" / id; }
  fs::path preview_path(const std::string& id) const { return path_ / "previews" / (id + ".png"); }
  fs::path mask_path(const std::string& id, const fs::path& source) const;
  fs::path map_path(const std::string& id, std::int64_t output) const;
  bool is_2d() const { return plan_.preprocessing.dimensions == 2; }

  std::string encode(const fs::path& source, const PreparedCase& prepared, const Labels& labels) const;
  void write_maps(const std::string& id, const PreparedCase& prepared, std::vector<ProbabilityMap> maps) const;

  const PredictOptions& options_;
  const SegmentationPlan& plan_;
  fs::path path_ = options_.output;
};

}  // namespace trainer
