#pragma once

#include <functional>
#include <string>

#include "cache/prepared_case.h"
#include "config/labeling.h"
#include "task/segmentation/metrics.h"
#include "task/segmentation/postprocessing.h"
#include "task/validation.h"

namespace trainer {

// From a source's header, and labels in its axis order.
using EncodeMask = std::function<MaskFile(Bytes header, const Labels& labels)>;

// As text that ranks can exchange, with [class, length] of each run of equal voxels.
std::string encode_draft(const Draft& draft);

// The masks that the last validation writes. Only rank 0 uses it.
//
// Postprocessing is chosen only once all cases are validated, so a mask that it would change is also kept as a draft,
// from which finish() writes it again. After a kill, finish() continues with the drafts that are left.
class ValidationMasks {
 public:
  // Keeps the references.
  ValidationMasks(const Validation& validation, const Labeling& labeling, const EncodeMask& encode);

  // `draft` is from encode_draft(), or empty. `sources` are the case's files, which decide who may read its mask.
  void write(const std::string& name, const MaskFile& file, const std::string& draft,
             const std::vector<std::string>& sources) const;

  // Applies these steps to the case's draft, if it has one.
  void finish(const std::string& name, const std::vector<Cleanup>& steps, const std::function<PreparedCase()>& open,
              const std::vector<std::string>& sources) const;

  // Removes the drafts, and the masks that an earlier validation wrote for other cases than these.
  void remove_all_but(const CaseMetrics& results) const;

 private:
  fs::path draft_path(const std::string& name) const;
  void store(const fs::path& path, std::string_view contents, const std::vector<std::string>& sources) const;

  const Validation& validation_;
  const Labeling& labeling_;
  const EncodeMask& encode_;
  fs::path folder_;
  fs::path drafts_ = folder_ / ".drafts";
};

}  // namespace trainer
