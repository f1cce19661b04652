#include "checkpoint/directory.h"

#include "base/read_file.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {
namespace {

constexpr std::string_view prefix = "step-";
constexpr std::string_view file_name = "state.safetensors";
constexpr std::string_view incoming = ".incoming.tmp";
constexpr std::string_view outgoing = ".outgoing.tmp";

// Whether someone has put files of their own into a checkpoint's folder, which must then stay.
bool has_strangers(const fs::path& folder) {
  return std::ranges::any_of(list_names(folder), [](const std::string& name) {
    return name != file_name && name != temporary_name(file_name).filename() && !name.starts_with(".nfs");
  });
}

// Unlike is_present, it is true of a file that cannot be read, whose reader then says why and falls back.
bool has_name(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

}  // namespace

fs::path CheckpointDirectory::place(std::int64_t step) const { return folder_ / fmt::format("{}{:08}", prefix, step); }

fs::path CheckpointDirectory::file(std::int64_t step) const { return place(step) / file_name; }

std::vector<std::int64_t> CheckpointDirectory::steps() const {
  std::vector<std::int64_t> found;
  if (!is_present(folder_)) return found;
  for (const fs::path& entry : list_folder(folder_)) {
    const std::string name = entry.filename();
    const auto step = name.starts_with(prefix) ? parse_number<std::int64_t>(name.substr(prefix.size())) : std::nullopt;
    if (step && entry == place(*step) && (has_name(file(*step)) || !has_strangers(entry))) found.push_back(*step);
  }
  return found;
}

void CheckpointDirectory::put(std::int64_t step, std::span<const Bytes> pieces) {
  make_directories(*files_, folder_);
  if (is_present(place(step))) {  // an earlier try failed at its last sync
    write_durably(*files_, file(step), pieces);
  } else {
    const fs::path temporary = folder_ / incoming;
    try {
      files_->create_directory(temporary);
      files_->write_file(temporary / file_name, pieces, Sync::yes);
      files_->sync_folder(temporary);
      files_->rename(temporary, place(step));
    } catch (const IoError&) {
      files_->clean_up(temporary);
      throw;
    }
  }
  files_->sync_folder(folder_);
  files_->sync_folder(folder_.parent_path());
}

void CheckpointDirectory::remove(std::int64_t step) {
  if (has_strangers(place(step))) {
    files_->remove_all(file(step));
    return files_->sync_folder(place(step));
  }
  files_->remove_all(folder_ / outgoing);
  files_->rename(place(step), folder_ / outgoing);
  files_->sync_folder(folder_);
  files_->remove_all(folder_ / outgoing);
}

void CheckpointDirectory::set_aside(std::int64_t step) {
  const fs::path aside = folder_ / "damaged" / file_name;
  files_->create_directory(aside.parent_path());
  files_->remove_all(aside);
  if (has_name(file(step))) files_->rename(file(step), aside);
  remove(step);
}

void CheckpointDirectory::sweep() {
  files_->remove_all(folder_ / incoming);
  files_->remove_all(folder_ / outgoing);
}

}  // namespace trainer
