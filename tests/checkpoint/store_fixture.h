#pragma once

#include "checkpoint/store.h"
#include "tests/support.h"

namespace trainer {

// A store as one start of a run has it. A step's state is that step's number, a thousand times over.
struct Start {
  Start(FileSystem& files, const fs::path& output, CheckpointConfig config, const std::string& run_id = "run")
      : events(real_file_system(), scratch / "events"),
        journal(files, RunFolder{output}.journal()),
        store(files, RunFolder{output}, run_id, std::move(config), events,
              [this](std::int64_t step) { stored = step; }) {}

  void save(std::int64_t step, Durable durable = Durable::now) {
    const std::vector<std::int64_t> values(1000, step);
    store.save(step, journal, {.tensors = {{"x", {"I64", {1000}, bytes_of(values)}}}}, durable);
  }

  void save_durably(std::int64_t step) {
    save(step);
    ASSERT_TRUE(store.flush(60s));
  }

  std::int64_t recover() {
    const auto checkpoint = store.recover(journal);
    return checkpoint ? view_as<std::int64_t>(checkpoint->state.tensors.at("x").bytes).back() : 0;
  }

  TempFolder scratch;
  std::atomic<std::int64_t> stored = 0;
  Events events;
  Journal journal;
  CheckpointStore store;
};

}  // namespace trainer
