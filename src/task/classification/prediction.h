#pragma once

#include "task/task.h"

// Each writes predictions.csv. It continues past bad files, and throws Error once the others are done.
namespace trainer {

// `view` gives the network's input for the name of one of `inputs`, and throws BadCase.
void predict_classes(const Prediction& prediction, const std::map<std::string, std::vector<std::string>>& inputs,
                     const std::function<Image(const std::string& name)>& view);

// For the 2D images that --input names.
void classify_images(const Prediction& prediction);

}  // namespace trainer
