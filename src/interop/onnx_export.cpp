#include "interop/onnx_export.h"

#include "inference/predictor.h"
#include "model/network.h"
#include "onnx_script.h"
#include "task/task.h"

namespace trainer {

ExportedFiles encode_onnx(const ModelFile& model, Json config) {
  const Plan& plan = model.plan;
  if (!plan.script.empty()) {
    throw Error(ExitCode::usage,
                "{}: is of your own network. Export it without --format, load the weights into your class, and call "
                "torch.onnx.export.",
                plan.source);
  }
  const NetworkIo io = task_of(plan).network_io(plan);
  const auto network = architecture_of(plan).build({.plan = plan, .io = io, .device = "cpu"});
  load_weights(*network, model.weights, plan.source);

  OnnxGraph::Integers shape = in_tensor_order(io.patch, io.input.dimensions);
  shape.insert(shape.begin(), std::ssize(io.input.channels));
  OnnxGraph graph(shape);
  const OnnxLogits logits = network->write_onnx(graph);
  shape[0] = io.voxel_outputs;
  if (logits.voxels != nullptr) graph.add_output("logits", logits.voxels, shape);
  if (logits.head != nullptr) graph.add_output("class_logits", logits.head, {std::ssize(io.head.names)});

  if (logits.head != nullptr) config["label_names"] = io.head.names;
  config["preprocessing"] = plan.preprocessing;
  if (logits.voxels != nullptr) {
    config["labeling"] = plan.parts.at("labeling");
    config["all_windows"] = logits.head != nullptr || model.needs_all_windows();
  }
  ExportedFiles files{{"config.json", to_pretty(config)}};
  if (logits.voxels != nullptr && plan.preprocessing.dimensions == 3) files.emplace_back("predict.py", onnx_script);
  files.emplace_back("model.onnx", graph.encode({{"trainer", to_line(config)}}));
  return files;
}

}  // namespace trainer
