#include "cache/case_store.h"

#include "base/retry.h"

namespace trainer {

CaseStore::CaseStore(std::vector<Entry> entries, Rebuild rebuild)
    : entries_(std::move(entries)), states_(entries_.size()), rebuild_(std::move(rebuild)) {}

PreparedCase CaseStore::open(std::size_t index) {
  State& state = states_[index];
  const std::scoped_lock lock(state.mutex);
  if (state.failure) throw BadCase(*state.failure);

  const std::string missing = fmt::format("{}: is missing.", entries_[index].path);
  std::string cause = missing;
  try {
    if (auto prepared = retry_read([&] { return read(index); })) return std::move(*prepared);
  } catch (const BadFile& error) {
    cause = error.what();
  } catch (const IoError& error) {
    cause = error.what();
  }
  // `trainer prune` may remove the new entry before it is read. The wait for the sample has a deadline.
  for (;; cause = missing) {
    try {
      rebuild_(index, cause);
    } catch (const BadCase& error) {
      state.failure = error;
      throw;
    }
    if (auto prepared = retry_read([&] { return read(index); })) return std::move(*prepared);
  }
}

std::optional<PreparedCase> CaseStore::read(std::size_t index) {
  const fs::path& path = entries_[index].path;
  UniqueFd opened;
  try {
    opened = open_to_read(path);
  } catch (const IoError& error) {
    if (error.error_number() == ENOENT || error.error_number() == ENOTDIR) return std::nullopt;
    throw;
  }
  const MappedFile file(opened.get(), path);
  auto& verified = states_[index].verified;
  if (verified == file.stamp()) return read_prepared_case(file, path, Verify::never);
  file.prefault();
  PreparedCase prepared = read_prepared_case(file, path, Verify::always);
  verified = file.stamp();
  return prepared;
}

}  // namespace trainer
