#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/json.h"
#include "config/settings.h"

namespace trainer {

// The reasons for a skip.
constexpr const char* not_finite = "not_finite";
constexpr const char* out_of_memory = "out_of_memory";

// A decision that changes the arithmetic, from `step` on. Steps count from 1.
struct Decision {
  enum class Kind {
    quarantine,   // of the case `subject`
    release,      // of the case `subject`
    micro_batch,  // is `value` samples
    extend,       // the run to `value` steps
    skip,         // this one step, for the reason `subject`
    rollback,     // different samples from here on
    reschedule,   // the learning rate's decay to end at step `value`, which fits the time limit
    end,          // the run before this step, so that its last is `value`, for the reason `subject`
  };

  Kind kind = Kind::skip;
  std::int64_t step = 0;
  std::string subject = {};
  std::int64_t value = 0;
};

// journal.json. The weights are a function of config, data and journal, so a replay obeys it.
// Where two decisions disagree about a step, the one recorded later holds. For one thread.
class Journal {
 public:
  // Reads the file if there is one.
  Journal(FileSystem& files, fs::path path);

  // A copy of rank 0's, which stores nothing.
  explicit Journal(const Json& decisions);
  Json decisions() const;

  // Returns once the decision is durable, and waits for a disk that fails.
  void record(const Decision& decision);

  std::int64_t length() const { return std::ssize(decisions_); }

  // Whether a checkpoint of `step`, made when the journal had `length` decisions, was overtaken by a later one.
  // Throws if the journal is shorter than that.
  bool outdates(std::int64_t length, std::int64_t step) const;

  // The steps that the user has asked for, and those that the run will take, if it was started with `first_steps`.
  std::int64_t requested_steps(std::int64_t first_steps) const;
  std::int64_t last_step(std::int64_t first_steps) const;

  // The length of the learning rate's schedule, as `step` follows it.
  std::int64_t schedule_length(std::int64_t step, std::int64_t first_steps) const;

  // Whether the run is to end early, and has not been extended since.
  bool has_end() const;

  // The steps that were done when the run was last extended, as of `step`; 0 if it was not.
  std::int64_t last_extension(std::int64_t step) const;

  // The highest step that any decision is about. Up to there, a start replays.
  std::int64_t decided_until() const;

  bool is_quarantined(const std::string& name, std::int64_t step) const;
  std::optional<std::int64_t> value_at(Decision::Kind kind, std::int64_t step) const;
  std::optional<std::int64_t> last_value(Decision::Kind kind, std::string_view subject) const;
  std::int64_t timeline(std::int64_t step) const;
  bool rolled_back_at(std::int64_t step) const;

  // A skip lapses when a later decision changes what led to it.
  std::optional<std::string> skip_reason(std::int64_t step) const;

  // How many steps, counting back from `step`, were skipped for `reason`.
  int skips_in_a_row(std::int64_t step, std::string_view reason) const;
  // Where a rollback goes if no step after `step` is finite: the last scheduled checkpoint. One right before the streak
  // may hold the very update that did the harm, so it is skipped, unless only one is kept.
  std::int64_t rollback_target(std::int64_t step, const CheckpointConfig& schedule) const;

 private:
  const Decision* latest(std::initializer_list<Decision::Kind> kinds, std::int64_t step = INT64_MAX) const;

  FileSystem& files_;
  fs::path path_;
  std::vector<Decision> decisions_;
};

}  // namespace trainer
