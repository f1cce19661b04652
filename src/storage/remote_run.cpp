#include "storage/remote_run.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "base/read_file.h"
#include "base/retry.h"
#include "checkpoint/directory.h"
#include "checkpoint/run_folder.h"
#include "system/text.h"

namespace trainer {
namespace {

IoError was_replaced(const Bucket& bucket, const std::string& object) {
  return {bucket.address().text(object), "read", ENOENT};
}

// An index decides where files are written, so it must not lead out of the folder.
bool stays_inside(const fs::path& name) {
  return name.is_relative() && !name.empty() &&
         std::ranges::none_of(name, [](const fs::path& part) { return part == ".."; });
}

template <class T>
T parse_object(const Bucket& bucket, const std::string& name, const std::string& contents) {
  const std::string source = bucket.address().text(name);
  const Json json = parse_json(contents, source);
  try {
    require_known_format(source, json.at("version"), RemoteHead().version);
    return json.at(name == head_name ? ""_json_pointer : "/files"_json_pointer).get<T>();
  } catch (const Json::exception&) {
    throw BadFile(source, "was not written by trainer, or is damaged. Check the address.");
  }
}

}  // namespace

RemoteRun read_remote_head(const Bucket& bucket) {
  const auto object = bucket.get(head_name);
  if (!object) return RemoteRun();
  auto head = parse_object<RemoteHead>(bucket, head_name, object->contents);
  return {.head = std::move(head), .etag = object->etag, .age = object->age};
}

RemoteIndex read_remote_index(const Bucket& bucket, const RemoteHead& head) {
  if (head.index.empty()) return {};
  const auto object = bucket.get(head.index);
  if (!object) throw was_replaced(bucket, head.index);
  auto index = parse_object<RemoteIndex>(bucket, head.index, object->contents);
  for (const auto& [name, file] : index) {
    if (!stays_inside(name))
      throw BadFile(bucket.address().text(head.index), "lists {}, which is outside the run.", name);
  }
  return index;
}

std::string encode_index(const RemoteIndex& index) {
  return to_line({{"version", RemoteHead().version}, {"files", index}});
}

bool fetch_file(const Bucket& bucket, const RemoteFile& file, FileSystem& files, const fs::path& path,
                const std::function<void()>& tick, const Ledger* ledger) {
  make_directories(files, path.parent_path());
  const fs::path temporary = temporary_name(path);
  create_for({.is_limited = file.is_private}, temporary);
  const bool found = bucket.download(file.object, temporary, [&] {
    tick();
    throw_if_stop_requested();
  });
  if (!found) return false;
  if (const auto size = stamp_of(temporary).size; size != file.size) {
    throw IoError(
        fmt::format("{}: has {} bytes, but {} were uploaded.", bucket.address().text(file.object), size, file.size),
        EIO);
  }
  const timespec modified{.tv_sec = file.modified_ns / 1'000'000'000, .tv_nsec = file.modified_ns % 1'000'000'000};
  ::utimensat(AT_FDCWD, temporary.c_str(), std::array{modified, modified}.data(), 0);
  ledger != nullptr ? ledger->move_in(temporary, path) : files.rename(temporary, path);
  files.sync_folder(path.parent_path());
  return true;
}

std::optional<std::int64_t> checkpoint_step_of(const std::string& name) {
  const std::string folder = fs::path(name).parent_path().filename();
  const auto step = parse_number<std::int64_t>(folder.substr(folder.find('-') + 1));
  return step && CheckpointDirectory(no_file_system(), RunFolder().checkpoints()).file(*step) == name ? step
                                                                                                      : std::nullopt;
}

RemoteCopy::Choice RemoteCopy::only(std::vector<std::string> names) {
  return [names = std::move(names)](const RemoteIndex&) { return names; };
}

RemoteCopy::RemoteCopy(const S3Address& address, const Choice& choose, Heartbeat& heartbeat, const fs::path& parent)
    : address_(address.text()),
      temporary_(parent),
      path_(temporary_.path() /
            (address.prefix.empty() ? fs::path(address.bucket) : fs::path(address.prefix).filename())) {
  const Bucket bucket(address);
  const auto beat = [&] { heartbeat.beat(); };
  retry_read([&] {
    real_file_system().remove_all(path_);
    run_ = read_remote_head(bucket);
    if (!is_run()) {
      if (!address.prefix.empty()) bucket.download("", path_, beat);
      return;
    }
    index_ = read_remote_index(bucket, run_.head);
    real_file_system().create_directory(path_);
    for (const std::string& name : choose(index_)) {
      if (!index_.contains(name)) continue;
      const RemoteFile& file = index_.at(name);
      if (!fetch_file(bucket, file, real_file_system(), path_ / name, beat)) throw was_replaced(bucket, file.object);
    }
    if (const Json& record = run_.head.last_exit; record.is_object()) {
      write_durably(real_file_system(), RunFolder{path_}.last_exit(), to_line(record));
    }
  });
}

const fs::path& RemoteCopy::path() const {
  if (!is_present(path_))
    throw Error(ExitCode::usage, "{}: holds no run. Name the address that is the config's `remote`.", address_);
  return path_;
}

}  // namespace trainer
