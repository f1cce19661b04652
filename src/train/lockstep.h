#pragma once

#include "device/device.h"
#include "distributed/process_group.h"

namespace trainer {

// Ranks that exchange data must stay in step, so one that runs out of memory in `work` cannot retry by itself.
template <class Work>
auto in_step_with_all_ranks(const ProcessGroup& group, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    if (group.size() == 1 || !is_out_of_memory(error)) throw;
    throw Error(ExitCode::io_error,
                "this rank ran out of memory while the ranks were exchanging a step's results, so the step cannot be "
                "retried. Start again to resume from the last checkpoint.");
  }
}

}  // namespace trainer
