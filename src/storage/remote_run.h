#pragma once

#include <map>

#include "base/file_system.h"
#include "base/ledger.h"
#include "base/scratch_folder.h"
#include "storage/bucket.h"
#include "storage/lease.h"

// How a run is stored in a bucket, which docs/formats.md describes, and how to read it without owning it.
namespace trainer {

constexpr const char* head_name = "run.json";
constexpr std::string_view objects_prefix = "objects/";

// The one object that is ever overwritten, and only on the condition that it is unchanged. Writing it renews the lease,
// and commits whatever the index lists.
struct RemoteHead {
  int version = 1;
  Lease lease;
  std::string index;             // the name of an object; empty until the first commit
  std::string committed_by;      // a lease's token
  Json status = Json::object();  // the owner's status.json
  Json last_exit;                // its last_exit.json, which need not wait for a commit
};
TRAINER_JSON(RemoteHead, version, lease, index, committed_by, status, last_exit)

struct RemoteFile {
  std::string object;
  std::int64_t size = 0;
  std::int64_t modified_ns = 0;  // of the file that was uploaded
  bool is_private = false;       // whether it is a validation's result that was closed to other users
};
TRAINER_JSON(RemoteFile, object, size, modified_ns, is_private)

// By their paths within the run's folder.
using RemoteIndex = std::map<std::string, RemoteFile>;

struct RemoteRun {
  RemoteHead head;
  std::string etag;  // empty if there is no run
  Duration age{};    // of the head when it was read
};

// These throw Error. One that may pass is an IoError, as when the owner deletes an object that it has just replaced.
RemoteRun read_remote_head(const Bucket& bucket);
RemoteIndex read_remote_index(const Bucket& bucket, const RemoteHead& head);
std::string encode_index(const RemoteIndex& index);

// Puts one file in place atomically, with the time at which it was modified. False if its object is gone. A result
// goes through `ledger`.
bool fetch_file(const Bucket& bucket, const RemoteFile& file, FileSystem& files, const fs::path& path,
                const std::function<void()>& tick, const Ledger* ledger = nullptr);

// The step of the checkpoint that this entry of an index is, if it is one.
std::optional<std::int64_t> checkpoint_step_of(const std::string& name);

// Some files of a run in a bucket, all from one commit, in a temporary folder that lasts as long as this does.
class RemoteCopy {
 public:
  // Returns the entries to fetch. It may name some that the index lacks.
  using Choice = std::function<std::vector<std::string>(const RemoteIndex&)>;
  static Choice only(std::vector<std::string> names);

  // If the address is that of a single object, such as a model, the copy is that file. `parent` is where the temporary
  // folder goes. Throws Error.
  RemoteCopy(const S3Address& address, const Choice& choose, Heartbeat& heartbeat,
             const fs::path& parent = temporary_folder());

  // Throws Error if there was neither a run nor an object.
  const fs::path& path() const;

  bool is_run() const { return !run_.etag.empty(); }
  const RemoteHead& head() const { return run_.head; }
  // By the server's clock, since this machine's may differ from the owner's.
  bool has_expired_lease() const { return to_seconds(run_.age) > run_.head.lease.seconds + 1; }
  const RemoteIndex& index() const { return index_; }

 private:
  std::string address_;
  ScratchFolder temporary_;
  fs::path path_;
  RemoteRun run_;
  RemoteIndex index_;
};

}  // namespace trainer
