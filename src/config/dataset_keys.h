#pragma once

#include "config/config.h"
#include "config/field.h"

// The keys of each entry of data.datasets.
namespace trainer {

const std::vector<FieldOf<DatasetConfig>>& dataset_fields();

void read_datasets(Config& config, const Node& list, const std::string& key);
Json write_datasets(const Config& config);

}  // namespace trainer
