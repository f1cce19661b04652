#include "base/read_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/large_memory.h"
#include "system/posix.h"
#include "system/text.h"
#include "system/units.h"

namespace trainer {
namespace {

constexpr int madv_populate_read = 22;  // Linux 5.14; older kernels answer EINVAL

FileStamp to_stamp(const struct stat& status) {
  const auto nanoseconds = [](timespec time) { return (time.tv_sec * 1'000'000'000) + time.tv_nsec; };
  return {
      .size = status.st_size, .modified_ns = nanoseconds(status.st_mtim), .changed_ns = nanoseconds(status.st_ctim)};
}

FileStamp stamp_of_open_file(int fd, const fs::path& name) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) throw IoError(name, "read", errno);
  return to_stamp(status);
}

}  // namespace

UniqueFd open_to_read(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) throw IoError(path, "read", errno);
  if (S_ISDIR(status.st_mode)) throw BadFile(path, "is a folder, not a file. Name the file itself.");
  if (!S_ISREG(status.st_mode)) {
    throw BadFile(path, "is a {}, not a regular file, and reading it might never return. Put the real file there.",
                  S_ISFIFO(status.st_mode) ? "FIFO" : "device or socket");
  }
  UniqueFd fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) throw IoError(path, "read", errno);
  return fd;
}

std::string read_file(const fs::path& path, std::int64_t limit) {
  const UniqueFd fd = open_to_read(path);
  const auto size = stamp_of_open_file(fd.get(), path).size;
  if (size > limit) {
    throw BadFile(path, "has {}, and the limit for such a file is {}. Is it the right file?", format_size(size),
                  format_size(limit));
  }
  std::string contents;
  reserve_large(contents, static_cast<std::size_t>(size));
  contents.resize(static_cast<std::size_t>(size));
  std::size_t filled = 0;
  while (filled < contents.size()) {
    const auto count = ::read(fd.get(), &contents[filled], contents.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw IoError(path, "read", errno);
    if (count > 0) filled += static_cast<std::size_t>(count);
  }
  contents.resize(filled);
  return contents;
}

std::string read_start(const fs::path& path, std::size_t size) {
  const UniqueFd file = open_to_read(path);
  std::string start(size, '\0');
  std::size_t filled = 0;
  while (filled < size) {
    const auto count = ::read(file.get(), &start[filled], size - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw IoError(path, "read", errno);
    filled += count < 0 ? 0 : count;
  }
  start.resize(filled);
  return start;
}

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
  }
  if (error) throw IoError(folder, "list the folder", error.value());
  std::ranges::sort(entries);
  return entries;
}

fs::path find_in_any_case(const fs::path& path) {
  if (::access(path.c_str(), F_OK) == 0 || errno != ENOENT || !path.has_filename()) return path;
  const fs::path folder = path.has_parent_path() ? find_in_any_case(path.parent_path()) : ".";
  if (::access((folder / path.filename()).c_str(), F_OK) == 0) return folder / path.filename();
  const std::string wanted = lower_case(path.filename().native());
  std::vector<std::string> names = list_names(folder);
  std::erase_if(names, [&](const std::string& name) { return lower_case(name) != wanted; });
  return names.size() == 1 ? folder / names[0] : path;
}

FileStamp stamp_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) throw IoError(path, "read", errno);
  return to_stamp(status);
}

MappedFile::MappedFile(int fd, const fs::path& name) : name_(name), stamp_(stamp_of_open_file(fd, name)) {
  const auto size = static_cast<std::size_t>(stamp_.size);
  if (size == 0) return;
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (address == MAP_FAILED) throw IoError(name, "map", errno);
  data_.reset(static_cast<std::byte*>(address), [size](std::byte* data) { ::munmap(data, size); });
}

void MappedFile::prefault() const {
  if (data_ && ::madvise(data_.get(), bytes().size(), madv_populate_read) != 0 && errno == EFAULT) {
    throw IoError(name_, "read", EIO);
  }
}

}  // namespace trainer
