#include "dataset/source_files.h"

#include "base/checksum.h"
#include "base/file_system.h"
#include "base/read_file.h"

namespace trainer {
namespace {

// Some file systems count in seconds, or in pairs of them. The others follow the kernel's tick.
bool is_too_recent(const FileStamp& stamp) {
  using namespace std::chrono;
  const auto age = system_clock::now().time_since_epoch() - nanoseconds(stamp.changed_ns);
  return abs(age) < (stamp.changed_ns % std::nano::den == 0 ? milliseconds(2000) : milliseconds(10));
}

fs::path folder_of_source(const std::vector<std::string>& files) {
  return fs::absolute(files.at(0)).lexically_normal().parent_path();
}

std::vector<std::string> with_parts(std::vector<std::string> files, const std::vector<std::string>& parts) {
  const fs::path folder = folder_of_source(files);
  for (const std::string& part : parts) files.push_back(folder / part);
  return files;
}

// Two files that were made in the same instant can have the same size and times, so their places count too.
std::string placed_stamps_of(const std::vector<std::string>& files) {
  const std::string stamps = stamps_of(files);
  std::error_code ignored;
  return stamps.empty() ? "" : checksum(stamps + fs::canonical(files[0], ignored).native());
}

// A folder counts by the names in it. Empty if a file cannot be read.
std::string contents_of(const std::vector<std::string>& files) {
  std::string text;
  try {
    for (const fs::path file : files) {
      if (std::error_code ignored; fs::is_directory(file, ignored)) {
        for (const fs::path& entry : list_folder(file)) text += entry.filename().native() + "/";
      } else if (is_present(file)) {
        text += checksum_of_file(file);
      }
      text += "\n";
    }
  } catch (const Error&) {
    return "";  // its decoder says what is wrong
  }
  return checksum(text);
}

}  // namespace

std::string stamps_of(const std::vector<std::string>& files) {
  std::string text;
  for (const std::string& path : files) {
    try {
      const FileStamp stamp = stamp_of(path);
      if (is_too_recent(stamp)) return "";
      text += fmt::format("{} {} {} ", stamp.size, stamp.modified_ns, stamp.changed_ns);
    } catch (const IoError& error) {
      if (error.error_number() != ENOENT) return "";
      text += "absent ";
    }
  }
  return checksum(text);
}

SourceIdentity identify_source(const std::vector<std::string>& files, const std::vector<std::string>& parts,
                               const std::string& stamps) {
  SourceIdentity identity;
  for (const std::string& part : parts)
    identity.parts.push_back(fs::absolute(part).lexically_normal().lexically_relative(folder_of_source(files)));
  const std::vector<std::string> all = with_parts(files, identity.parts);
  identity.stamps = stamps.empty() ? "" : placed_stamps_of(all);
  identity.contents = contents_of(all);
  if (!stamps.empty() && stamps != stamps_of(files)) identity.contents.clear();
  return identity;
}

bool is_same_source(const std::vector<std::string>& files, SourceIdentity& known) {
  if (known.contents.empty()) return false;
  const std::vector<std::string> all = with_parts(files, known.parts);
  const std::string stamps = placed_stamps_of(all);
  if (!stamps.empty() && stamps == known.stamps) return true;
  if (contents_of(all) != known.contents) return false;
  known.stamps = stamps;
  return true;
}

}  // namespace trainer
