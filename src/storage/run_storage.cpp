#include "storage/run_storage.h"

#include "base/log.h"
#include "base/requests.h"
#include "base/retry.h"
#include "system/awake_clock.h"

namespace trainer {
namespace {

constexpr Duration last_upload_patience = std::chrono::seconds(5);

}  // namespace

RunStorage::RunStorage(const RunSettings& settings, LeaseTerms terms)
    : settings_(settings), terms_(std::move(terms)), folder_(settings.output, terms_) {
  retry_write([&] { RunFolder{settings_.output}.ensure_ledger(folder_); });
}

void RunStorage::open_remote(const ReviewRun& review) {
  if (settings_.remote) mirror_ = new Mirror(settings_, folder_, terms_, review);
}

void RunStorage::report_to(Events& events) {
  if (Mirror* mirror = mirror_) mirror->report_to(events);
}

void RunStorage::wait_until_uploaded(bool leaving) {
  constexpr Duration pace = std::chrono::milliseconds(50);
  Mirror* mirror = mirror_;
  if (mirror == nullptr) return;
  terms_.heartbeat.enter("uploading", settings_.guards.write_deadline);
  const std::int64_t request = mirror->request_commit();
  std::int64_t parts = mirror->uploaded_parts();
  std::int64_t new_parts = mirror->new_parts();
  Duration last_part{};
  for (AwakeClock clock; !mirror->wait_for_commit(request, pace);) {
    const Duration now = clock.advance(pace);
    if (const auto count = mirror->new_parts(); std::exchange(new_parts, count) != count) terms_.heartbeat.beat();
    if (const auto count = mirror->uploaded_parts(); std::exchange(parts, count) != count) last_part = now;
    const auto failure = mirror->failure();
    if (!failure || !(leaving || stop_requested() || mirror->is_rejected()) || now - last_part <= last_upload_patience)
      continue;
    throw Error(mirror->is_rejected() ? ExitCode::bad_output : ExitCode::io_error,
                "{} The bucket is at step {}, and only {} has the rest. Start again on this machine to upload it.",
                *failure, mirror->committed_step(), settings_.output);
  }
}

void RunStorage::close() {
  if (Mirror* mirror = mirror_; mirror != nullptr && !mirror->failure()) {
    try {
      mirror->wait_for_commit(mirror->request_commit(), last_upload_patience);
      mirror->release();
    } catch (const Error& error) {
      log::warn("{} Another machine has to wait for the lease to expire.", error.what());
    }
  }
  folder_.release();
}

Duration RunStorage::closing_time() const {
  return has_remote() ? last_upload_patience + std::chrono::seconds(2) : Duration();
}

}  // namespace trainer
