#include "task/segmentation/validation_masks.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/retry.h"
#include "checkpoint/run_folder.h"
#include "task/segmentation/postprocessing.h"
#include "task/segmentation/segment.h"

namespace trainer {
namespace {

Draft read_draft(const fs::path& path, const Int3& shape) {
  Mask mask(shape, 1);
  mask.voxels.clear();
  const Json draft = read_sealed(path);
  for (const Json& run : draft.at("runs")) {
    mask.voxels.insert(mask.voxels.end(), run[1].get<std::size_t>(), run[0].get<std::uint8_t>());
  }
  if (std::ssize(mask.voxels) != product(shape)) throw BadFile(path, "is the draft of another scan's mask.");
  return {.mask = std::move(mask), .probabilities = draft.value("probabilities", std::vector<float>())};
}

}  // namespace

std::string encode_draft(const Draft& draft) {
  const Mask& mask = draft.mask;
  Json runs = Json::array();
  for (auto start = mask.voxels.begin(); start != mask.voxels.end();) {
    const auto end = std::find_if(start, mask.voxels.end(), [&](std::uint8_t index) { return index != *start; });
    runs.push_back({*start, end - start});
    start = end;
  }
  return to_sealed({{"runs", std::move(runs)}, {"probabilities", draft.probabilities}});
}

ValidationMasks::ValidationMasks(const Validation& validation, const Labeling& labeling, const EncodeMask& encode)
    : validation_(validation),
      labeling_(labeling),
      encode_(encode),
      folder_(RunFolder{validation.config.output}.validation()) {}

fs::path ValidationMasks::draft_path(const std::string& name) const { return drafts_ / (checksum(name) + ".json"); }

void ValidationMasks::remove_all_but(const CaseMetrics& results) const {
  validation_.files.remove_all(drafts_);
  const Ledger ledger = RunFolder{validation_.config.output}.ledger(validation_.files);
  for (const fs::path& path : ledger.listed_files()) {
    const std::string name = path.lexically_relative(folder_);
    for (const std::string_view ending : {".nii.gz", ".png"}) {
      if (name.ends_with(ending) && !results.contains(name.substr(0, name.size() - ending.size()))) ledger.remove(path);
    }
  }
}

void ValidationMasks::store(const fs::path& path, std::string_view contents,
                            const std::vector<std::string>& sources) const {
  validation_.heartbeat.enter("writing a mask", validation_.config.guards.write_deadline);
  retry_write([&] {
    RunFolder{validation_.config.output}.write(validation_.files, path, contents, audience_of(sources, path));
  });
}

void ValidationMasks::write(const std::string& name, const MaskFile& file, const std::string& draft,
                            const std::vector<std::string>& sources) const {
  store(folder_ / (name + file.ending), file.contents, sources);
  if (!draft.empty()) return store(draft_path(name), draft, sources);
  validation_.files.remove_all(draft_path(name));  // that of an earlier step
}

void ValidationMasks::finish(const std::string& name, const std::vector<Cleanup>& steps,
                             const std::function<PreparedCase()>& open, const std::vector<std::string>& sources) const {
  if (!is_present(draft_path(name))) return;
  validation_.heartbeat.enter("postprocessing", validation_.config.guards.step_deadline);
  validation_.tick();
  if (!steps.empty()) {
    try {
      const PreparedCase prepared = open();
      Draft draft = read_draft(draft_path(name), prepared.truth.shape);
      postprocess(draft, prepared.source_grid, labeling_, steps);
      const MaskFile file =
          encode_(prepared.source_header, to_source_labels(std::move(draft.mask), prepared, labeling_));
      store(folder_ / (name + file.ending), file.contents, sources);
    } catch (const Error& error) {
      if (error.code() != ExitCode::bad_data) throw;
      log::warn("{} The mask of {} stays without postprocessing.", error.what(), name);
    }
  }
  validation_.files.remove_all(draft_path(name));
}

}  // namespace trainer
