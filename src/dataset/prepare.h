#pragma once

#include <memory>
#include <vector>

#include "cache/case_store.h"
#include "checkpoint/manifest.h"
#include "config/config.h"
#include "dataset/check.h"
#include "telemetry/events.h"

// In each, `cases` and `manifest.cases` are in the same order.
namespace trainer {

// An entry is named after all that decides its contents, so runs and folds can share a cache, and none goes stale.
fs::path prepared_path(const fs::path& cache, const Manifest& manifest, const CaseRecord& record);

// Prepares the cases that the cache lacks, and notes a fault on each that fails.
void prepare_cases(const Config& config, const Manifest& manifest, std::vector<CheckedCase>& cases,
                   Heartbeat& heartbeat);

// The store keeps the references to `heartbeat` and `events`.
std::shared_ptr<CaseStore> open_case_store(const Config& config, const Manifest& manifest,
                                           const std::vector<CheckedCase>& cases, Heartbeat& heartbeat, Events& events);

}  // namespace trainer
