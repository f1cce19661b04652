#include "train/guarded_step.h"

#include <cmath>
#include <mutex>
#include <numeric>

#include "base/log.h"
#include "base/requests.h"
#include "device/device.h"
#include "system/text.h"
#include "telemetry/activity.h"
#include "train/decisions.h"
#include "train/schedule.h"

namespace trainer {
namespace {

Json skipped(std::string_view reason) { return {{"loss", nullptr}, {"skipped", reason}}; }

double mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

std::string first_line(const std::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.find('\n')));
}

// When its workspace does not fit, cuDNN takes another algorithm and says nothing, then and from then on.
void report_hidden_shortage(const Run& run, std::int64_t step) {
  if (!run.team.leads()) return;
  static std::once_flag once;
  std::call_once(once, [&] {
    log::warn(
        "step {}: GPU memory ran short, and cuDNN may have taken another algorithm, so the weights may differ from "
        "an undisturbed run's. Raise train.accumulate, or keep other work off this GPU.",
        step);
    run.events.record("memory_short", {{"step", step}});
  });
}

// None if not even one sample fits.
std::optional<StepResult> step_within_memory(const Run& run, Learner& learner, std::span<const Sample> share,
                                             std::int64_t step, double learning_rate) {
  for (bool first_try = true;; first_try = false) {
    const int ranks = run.team.size();
    const int micro_batch = (micro_batch_at(run, step) + ranks - 1) / ranks;
    const std::int64_t failures = failed_allocations(run.config().device);
    std::string cause;
    try {
      StepResult result = learner.step(share, micro_batch, learning_rate, [&] {
        run.heartbeat.enter("training", run.config().guards.step_deadline);
        throw_if_stop_requested();
      });
      const bool ran_short = failed_allocations(run.config().device) != failures;
      if (run.config().device != "cpu" && !run.team.first_of("a shortage", ran_short ? "yes" : "").empty()) {
        report_hidden_shortage(run, step);
      }
      return result;
    } catch (const Error&) {
      throw;  // another rank's, which may well speak of memory
    } catch (const std::exception& error) {
      if (!is_out_of_memory(error)) throw;
      cause = first_line(error);
    }
    release_cached_memory();
    if (first_try) {
      run.events.record("out_of_memory", {{"step", step}, {"micro_batch", micro_batch}, {"cause", cause}});
    } else if (micro_batch > 1) {
      shrink_micro_batch(run, step, (micro_batch + 1) / 2 * ranks, cause);
    } else if (run.journal.skips_in_a_row(step - 1, out_of_memory) + 1 < run.config().guards.skips_in_a_row &&
               step < run.config().train.steps) {
      return std::nullopt;
    } else {
      throw Error(ExitCode::cannot_continue,
                  "step {} does not fit in memory, even one sample at a time: {}. Allow more "
                  "memory and start again, or start a new run with a smaller patch, picture or model.",
                  step, cause);
    }
  }
}

}  // namespace

Json guarded_step(const Run& run, Learner& learner, Batches& batches, std::int64_t step) {
  if (const auto reason = run.journal.skip_reason(step)) return skipped(*reason);

  const Batch batch = batches.take(step);
  std::vector<std::string> names;
  names.reserve(batch.draws.size());
  for (const Draw& draw : batch.draws) names.push_back(run.name_of(draw.case_index));
  const Activity activity(fmt::format("step {} with {}", step, join(names, ", ")));

  const double learning_rate = learning_rate_at(run.config().train, step, total_steps_at(run, step));
  std::optional<StepResult> result;
  try {
    result = step_within_memory(run, learner, batch.share, step, learning_rate);
  } catch (const std::exception& error) {
    if (!is_anomaly(error)) throw;
    log::warn("step {}: {}", step, first_line(error));
    result.emplace();
  }
  if (!result) {
    skip_step(run, step, out_of_memory, names);
    return skipped(out_of_memory);
  }
  if (!result->applied) {
    std::vector<std::string> culprits;
    for (std::size_t i = 0; i < result->losses.size(); ++i) {
      if (!std::isfinite(result->losses[i])) culprits.push_back(names[i]);
    }
    skip_step(run, step, not_finite, culprits.empty() ? names : culprits);
    return skipped(not_finite);
  }
  Json line{{"loss", mean_of(result->losses)}};
  if (const Plan& plan = run.manifest.plan; plan.task == Task::segmentation && plan.head.target != HeadTarget::none) {
    line["segmentation_loss"] = mean_of(result->segmentation_losses);
    line["classification_loss"] = mean_of(result->classification_losses);
  }
  line["learning_rate"] = learning_rate;
  line["gradient_norm"] = result->gradient_norm;
  if (run.config().train.precision == Precision::fp16) line["loss_scale"] = result->loss_scale;
  return line;
}

}  // namespace trainer
