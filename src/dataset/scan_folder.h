#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"

namespace trainer {

struct FoundScan {
  std::string id;
  fs::path path;
};

// The volumes in a folder: files, and folders of DICOM slices.
std::vector<FoundScan> find_scans(const fs::path& folder);

// nnU-Net's "case_0001" is channel 1 of "case".
struct NumberedChannel {
  std::string id;
  int number = 0;
};
std::optional<NumberedChannel> channel_of(const std::string& id);

// The scans that `flag` names, by id: one, or a folder of them or of KiTS cases. If each name ends in the number of
// one of `channels`, a case's files are joined. Throws Error if there are none, or two with one id.
std::map<std::string, std::vector<std::string>> list_scans(const fs::path& path, std::string_view flag,
                                                           std::int64_t channels = 0);

}  // namespace trainer
