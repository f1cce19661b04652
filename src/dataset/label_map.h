#pragma once

#include "dataset/check.h"

// From each dataset's own labels to the one set of classes of a run. Classes with one name are one class.
namespace trainer {

// Renames a dataset's labels as its entry `index` in the config says. Throws Error.
void apply_label_map(Dataset& dataset, const LabelMap& map, int index);

// Of what the datasets declare. It does not depend on how the classes are spelt.
std::string checksum_of_declarations(const Collection& collection);

struct RunLabels {
  Labeling labeling;
  std::vector<DatasetRecord> datasets;
};

// Throws Error.
RunLabels merge_labels(const Collection& collection, const std::vector<CheckedCase>& cases, const DataConfig& data,
                       bool with_usual_regions);

// A DICOM structure that a case lacks is unknown there, unless its dataset lists it as `absent`. Returns whether any
// is.
bool note_unknown_targets(Manifest& manifest, const Collection& collection, const std::vector<CheckedCase>& cases,
                          const Labeling& labeling, const DataConfig& data);

// How to read other datasets' masks for a trained model. Labels are matched by name, or by value where either side has
// no name for them. Throws Error for a label that the model does not know.
std::vector<DatasetRecord> match_labels(const Collection& collection, const std::vector<CheckedCase>& cases,
                                        const Labeling& labeling);

}  // namespace trainer
