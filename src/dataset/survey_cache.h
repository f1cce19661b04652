#pragma once

#include <optional>

#include "dataset/decoders.h"

// Surveys are kept in the cache, so that a case whose files are as they were is not decoded again.
// An empty `cache` keeps nothing.
namespace trainer {

std::optional<Survey> recall_survey(const fs::path& cache, const SurveyJob& job);

// Throws BadCase under `name`.
Survey survey_afresh(const std::string& name, const SurveyJob& job, const fs::path& cache, Decoders& decoders);

}  // namespace trainer
