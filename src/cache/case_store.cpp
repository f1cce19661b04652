#include "cache/case_store.h"

#include "base/retry.h"

namespace trainer {

CaseStore::CaseStore(std::vector<Entry> entries, Rebuild rebuild)
    : entries_(std::move(entries)), states_(entries_.size()), rebuild_(std::move(rebuild)) {}

PreparedCase CaseStore::open(std::size_t index) {
  State& state = states_[index];
  const std::scoped_lock lock(state.mutex);
  if (state.failure) throw BadCase(*state.failure);

  std::string cause = fmt::format("{}: is missing.", entries_[index].path);
  try {
    if (retry_read([&] { return is_present(entries_[index].path); })) return retry_read([&] { return read(index); });
  } catch (const BadFile& error) {
    cause = error.what();
  } catch (const IoError& error) {
    cause = error.what();
  }
  try {
    rebuild_(index, cause);
  } catch (const BadCase& error) {
    state.failure = error;
    throw;
  }
  return retry_read([&] { return read(index); });
}

PreparedCase CaseStore::read(std::size_t index) {
  const fs::path& path = entries_[index].path;
  const MappedFile file(path);
  auto& verified = states_[index].verified;
  if (verified == file.stamp()) return read_prepared_case(file, path, Verify::never);
  file.prefault();
  PreparedCase prepared = read_prepared_case(file, path, Verify::always);
  verified = file.stamp();
  return prepared;
}

}  // namespace trainer
