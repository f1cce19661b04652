#include "dataset/split.h"

#include <algorithm>
#include <numeric>

#include "base/random.h"

namespace trainer {

std::vector<CaseRecord> split_cases(const std::vector<CheckedCase>& cases, std::optional<int> fold) {
  std::vector<std::size_t> order(cases.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::pair(cases[i].files.dataset, Key(0).with("fold").with(cases[i].files.id).bits());
  });

  std::vector<CaseRecord> records(cases.size());
  int dataset = -1;
  int rank = 0;
  for (const std::size_t i : order) {
    const CaseFiles& files = cases[i].files;
    rank = std::exchange(dataset, files.dataset) == files.dataset ? rank + 1 : 0;
    const Role role = rank % fold_count == fold ? Role::validation : Role::training;
    records[i] = {.dataset = files.dataset,
                  .id = files.id,
                  .name = files.name,
                  .checksum = cases[i].survey.checksum,
                  .role = cases[i].fault ? Role::left_out : role};
  }
  for (const Role role : {Role::training, Role::validation}) {
    if (fold && std::ranges::count(records, role, &CaseRecord::role) == 0) {
      throw Error(ExitCode::bad_data,
                  "fold {} of these {} cases leaves none to {} on. Add cases, or set data.fold to all.", *fold,
                  cases.size(), role == Role::training ? "train" : "validate");
    }
  }
  return records;
}

}  // namespace trainer
