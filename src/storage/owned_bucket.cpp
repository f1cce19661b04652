#include "storage/owned_bucket.h"

#include "base/log.h"
#include "base/requests.h"
#include "base/retry.h"
#include "storage/periodic.h"
#include "system/posix.h"
#include "system/text.h"

namespace trainer {

namespace {

// A conditional write fails only if the object has just changed, so more failures in a row are the server's fault.
constexpr int most_conditional_tries = 3;

IoError refused_condition(const Bucket& bucket, bool is_certain = true) {
  return {fmt::format("{}: cannot write: the server keeps refusing the ETag that it gave (HTTP 412).",
                      bucket.address().text(head_name)),
          is_certain ? EPROTO : EAGAIN};
}

}  // namespace

OwnedBucket::OwnedBucket(const Bucket& bucket, RunFolder folder, LeaseTerms terms, const std::string& lock_scope,
                         const std::function<void(const RemoteRun&)>& review)
    : bucket_(bucket),
      folder_(std::move(folder)),
      terms_(std::move(terms)),
      first_lease_(Lease::first(terms_, terms_.duration / 6)) {
  first_lease_.lock_scope = lock_scope;
  retry_request([&] {
    take(review);
    probe_conditions();
  });
  renewer_ = run_periodically("remote-lease", terms_.duration / 6, [this] { renew(); });
}

void OwnedBucket::take(const std::function<void(const RemoteRun&)>& review) {
  RemoteRun found;
  std::optional<std::string> refused_etag;
  int refusals = 0;  // of an ETag that was still the object's
  const auto look = [&] {
    found = read_remote_head(bucket_);
    return Sighting{.lease = found.etag.empty() ? std::nullopt : std::optional(found.head.lease),
                    .own_lock_scope = first_lease_.lock_scope};
  };
  const auto swap = [&](const Lease& next) {
    review(found);
    RemoteHead head = found.head;
    head.lease = next;
    head.status = Json::object();
    if (const auto etag = bucket_.put_if_match(head_name, to_pretty(head), found.etag)) {
      run_ = {.head = head, .etag = *etag};
      return true;
    }
    if (std::exchange(refused_etag, found.etag) == found.etag && ++refusals == most_conditional_tries)
      throw BucketRefusal(ExitCode::bad_output, "{} Use a server that has conditional writes.",
                          refused_condition(bucket_).what());
    sleep_unless_stopped(std::chrono::milliseconds(100));
    return false;
  };
  take_lease(first_lease_,
             {.place = bucket_.address().text(), .pace = std::chrono::milliseconds(250), .look = look, .swap = swap},
             terms_);
}

// The right ETag must succeed, and then a wrong one must fail.
void OwnedBucket::probe_conditions() {
  try {
    write_head([](RemoteHead&) {});
  } catch (const IoError& error) {
    if (error.error_number() != EPROTO) throw;
    throw BucketRefusal(ExitCode::bad_output, "{} Use a server that has conditional writes.", error.what());
  }
  if (!bucket_.put_if_match(head_name, to_pretty(run_.head), R"("00000000000000000000000000000000")")) return;
  throw BucketRefusal(ExitCode::bad_output,
                      "{}: its server ignores If-Match, so it could not keep two machines from writing the run at "
                      "once. Use a server that has conditional writes.",
                      bucket_.address().text());
}

RemoteHead OwnedBucket::head() const {
  const std::scoped_lock lock(mutex_);
  return run_.head;
}

std::string OwnedBucket::new_object_name(const std::string& file) {
  // S3 takes only UTF-8 names, and the index has the real one.
  const std::string name = from_line(to_lossy_line(fs::path(file).filename().native()));
  return fmt::format("{}{}-{}/{}", objects_prefix, head().lease.fence, ++objects_, name);
}

std::optional<std::int64_t> OwnedBucket::fence_of(std::string_view object) {
  if (!object.starts_with(objects_prefix)) return std::nullopt;
  object.remove_prefix(objects_prefix.size());
  return parse_number<std::int64_t>(object.substr(0, object.find('-')));
}

void OwnedBucket::commit(const std::string& index) {
  write_head([&](RemoteHead& head) { std::tie(head.index, head.committed_by) = std::pair(index, head.lease.token); });
}

void OwnedBucket::release() {
  write_head([](RemoteHead& head) { head.lease.released = true; });
}

void OwnedBucket::write_head(const std::function<void(RemoteHead&)>& change) {
  const std::scoped_lock writing(writing_);
  int tries = 0;
  int refusals = 0;  // of an ETag that was still the object's
  for (RemoteRun run = run_; !run.head.lease.released;) {
    if (tries++ == most_conditional_tries) throw refused_condition(bucket_, /*is_certain=*/refusals > 1);
    run.head.lease.renew();
    change(run.head);
    for (const auto& [path, record] :
         {std::pair(folder_.status(), &run.head.status), std::pair(folder_.last_exit(), &run.head.last_exit)}) {
      const auto text = read_small_file(path);
      const Json current = Json::parse(text.value_or(""), nullptr, /*allow_exceptions=*/false);
      if (current.is_object() && text != former_status_) *record = current;  // unless it is half written
    }
    if (const auto etag = bucket_.put_if_match(head_name, to_pretty(run.head), run.etag)) {
      const std::scoped_lock lock(mutex_);
      run_ = {.head = run.head, .etag = *etag};
      return;
    }
    // Either another process has taken over, or a write of ours arrived and its reply did not.
    const std::string refused = std::exchange(run, read_remote_head(bucket_)).etag;
    refusals += refused == run.etag ? 1 : 0;
    if (run.head.lease.token == first_lease_.token) continue;
    terms_.on_lost(lease_lost(bucket_.address().text()));
    throw lease_lost(bucket_.address().text());
  }
  throw Error(ExitCode::io_error, "{}: the lease is already released.", bucket_.address().text());
}

void OwnedBucket::renew() {
  try {
    write_head([](RemoteHead&) {});
    obstacle_.clear();
  } catch (const Error& error) {
    if (!obstacle_.set(error.what())) log::warn("{} The lease is not renewed meanwhile.", error.what());
  }
}

}  // namespace trainer
