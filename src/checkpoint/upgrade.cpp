#include "checkpoint/upgrade.h"

#include <algorithm>
#include <set>

#include "base/checksum.h"
#include "base/read_file.h"
#include "checkpoint/manifest.h"
#include "config/key.h"

namespace trainer {
namespace {

using Pointer = Json::json_pointer;

// What these keys were before planning chose them: those of every run, and those of a task that cuts patches.
Json former_run_defaults() {
  return {{"/train/shards", "ranks"}, {"/data/split", "ids"}, {"/train/decay_norms", true}};
}

Json former_patch_defaults() {
  return from_line(R"({
    "/data/orientation": "ras", "/train/batch_dice": false, "/validation/largest_component": [],
    "/augment/overhang": false, "/augment/zoom_range": [0.7, 1.4], "/augment/mirror_axes": ["x", "y", "z"],
    "/augment/rotate": 0.2, "/augment/zoom": 0.2, "/augment/stretch": 0.0, "/augment/translate": 0.0,
    "/augment/brightness": 0.15, "/augment/contrast": 0.15, "/augment/gamma": 0.3,
    "/augment/blur": 0.2, "/augment/low_resolution": 0.25, "/augment/inverted_gamma": 0.1})");
}

void leave_open(Json& config, const Json& former_defaults) {
  for (const auto& [key, value] : former_defaults.items()) {
    if (config.value(Pointer(key), Json()) == value) config[Pointer(key)] = "auto";
  }
}

// A patch that was far thinner along one axis was rotated only about that.
Json former_rotation_axes(const Json& config) {
  const std::string slices = config.value(Pointer("/data/slice_axis"), "none");
  if (slices != "none") return Json::array({slices});
  std::vector<std::int64_t> patch = config.at("train").at("patch_size");
  patch.resize(3, 1);
  const auto thinnest = std::ranges::min_element(patch);
  const Json axes = Json::array({"x", "y", "z"});
  return std::ranges::max(patch) > 3 * *thinnest ? Json::array({axes[thinnest - patch.begin()]}) : axes;
}

// These were not chosen by the exposure.
void pin_spatial_augmentation(Json& augment) {
  augment.emplace("stretch", 0.0);
  augment.emplace("translate", 0.0);
  const Json axes = augment.value("rotate_axes", Json());
  if (axes.is_array() && augment.value("rotate_degrees", Json()) == "auto")
    augment["rotate_degrees"] = axes.size() == 1 ? 180.0 : 30.0;
}

// A manifest has `auto` for a key that came after its run began. In a file of the user's, `auto` is meant.
Json upgrade_resolved_config(Json config, bool keeps_auto) {
  config = upgrade_key_names(config);
  Json former = former_run_defaults();
  if (config.value(Pointer("/pictures/size"), Json()).is_number()) {
    leave_open(config, former_patch_defaults());
  } else if (config.value(Pointer("/train/patch_size"), Json()).is_array()) {
    former.update(former_patch_defaults());
    former["/augment/rotate_axes"] = former_rotation_axes(config);
  }
  for (const auto& [key, value] : former.items()) {
    const Json stored = config.value(Pointer(key), Json());
    const bool may_stay_auto = keeps_auto || key == "/validation/largest_component";
    if (stored.is_null() ? !keeps_auto : stored == "auto" && !may_stay_auto) config[Pointer(key)] = value;
  }
  if (former.contains("/augment/rotate_axes")) pin_spatial_augmentation(config["augment"]);
  return config;
}

Json tree_to_json(const Node& node) {  // NOLINT(misc-no-recursion)
  if (node.kind == Node::Kind::scalar) {
    const Json typed = Json::parse(node.text, nullptr, /*allow_exceptions=*/false);
    return !typed.is_discarded() && typed.is_primitive() && !typed.is_string() && !typed.is_null() &&
                   to_line(typed) == node.text
               ? typed
               : Json(node.text);
  }
  Json json = node.kind == Node::Kind::map ? Json::object() : node.kind == Node::Kind::list ? Json::array() : Json();
  for (const Node& child : node.children)
    (json.is_object() ? json[child.key] : json.emplace_back()) = tree_to_json(child);
  return json;
}

// In version 1, a plan had these keys in this order, even those that it left empty. The earliest lack the first two.
Json former_plan_outline() {
  return from_line(R"({
    "task": "segmentation", "network": {"name": "unet", "width": 0, "heads": 0, "blocks": [], "script": ""},
    "preprocessing": {}, "labeling": {"values": [], "targets": [], "activation": "softmax", "with_ignored": false},
    "head": {}, "patch": [], "stages": [], "mirror_axes": []})");
}

// What `predict` knew a model by: the checksum of its file in version 1.
std::string former_checksum(const ModelFile& model) {
  Json plan = former_plan_outline();
  plan.update(model.plan, /*merge_objects=*/true);
  plan.erase("input_profile");
  if (model.plan.postprocessing.empty()) plan.erase("postprocessing");
  if (plan["labeling"].value("overlaps", Json()).empty()) plan["labeling"].erase("overlaps");
  const Json now = model.plan.preprocessing;
  const Json usual = Preprocessing();
  Json& input = plan["preprocessing"] = Json::object();
  for (const char* key : {"spacing", "channels", "dimensions", "one_file", "centre_crop"}) input[key] = now[key];
  for (const char* key : {"crop", "slice_axis", "orientation"}) {
    if (now[key] != usual[key]) input[key] = now[key];
  }
  if (model.plan.preprocessing.reads_stack_spacing) input["numerics"] = "nnunet";
  for (Json& channel : input["channels"]) channel.erase("units");
  TensorSet set = model.weights;
  set.metadata = {{"kind", "model"},
                  {"version", "1"},
                  {"format", "pt"},
                  {"plan", to_line(plan)},
                  {"step", std::to_string(model.step)}};
  for (const auto& [name, value] : model.metrics) set.metadata[name] = to_line(value);
  return checksum(EncodedTensors(set).pieces());
}

}  // namespace

Json upgrade_key_names(Json config) {
  const Json renamed = from_line(R"({
    "train": {"accumulate": "gradient_accumulation"},
    "guards": {"quarantine_share": "quarantine_fraction", "audit_share": "audit_fraction"},
    "validation": {"mirror": "tta"},
    "data": {"deviation": "std", "foreground_share": "foreground_fraction"},
    "pictures": {"deviation": "std", "centre_crop": "center_crop"},
    "augment": {"colour_jitter": "color_jitter"}})");
  for (const auto& [section, names] : renamed.items()) {
    for (const auto& [before, now] : names.items()) {
      if (!config.contains(Pointer() / section / before)) continue;
      config[section].emplace(now.get<std::string>(), Json(config[section][before]));
      config[section].erase(before);
    }
  }
  if (config.contains(Pointer("/model/direct_gradient"))) config["model"].erase("direct_gradient");
  return config;
}

Json upgrade_manifest(Json manifest) {
  if (manifest.value("version", 1) > 1) return manifest;
  manifest["config"] = upgrade_resolved_config(manifest.at("config"), /*keeps_auto=*/false);
  if (!manifest.contains("plan")) return manifest;
  manifest["plan"] = upgrade_plan(manifest["plan"]);
  Json& requested = manifest.at("requested");
  requested = upgrade_key_names(requested);
  leave_open(requested, former_patch_defaults());
  leave_open(requested, {{"/validation/tta", false}});
  for (Json& dataset : requested.at("data").at("datasets")) {
    if (!manifest.contains("lineage") && dataset["group_by"] == "none") dataset["group_by"] = "auto";
  }
  manifest.emplace("lineage", Lineage());
  manifest.emplace("readers", 0);
  return manifest;
}

Json upgrade_plan(Json plan) {
  if (plan.contains(Pointer("/preprocessing/reads_stack_spacing"))) return plan;
  Json whole = former_plan_outline();
  whole.update(plan, /*merge_objects=*/true);
  if (whole["labeling"]["targets"].empty()) whole.erase("labeling");
  if (whole.contains("labeling")) whole["labeling"].emplace("overlaps", Json::array());
  if (whole["stages"].empty()) whole.erase("stages");
  for (const char* key : {"blocks", "heads", "width"}) {
    if (whole["network"]["width"] == 0) whole["network"].erase(key);
  }
  Json& input = whole["preprocessing"];
  input["reads_stack_spacing"] = input.contains("numerics");
  input.emplace("converts_units", false);
  return whole;
}

// Validation once tried a single step of postprocessing.
Json upgrade_case_results(Json results) {
  for (Json& result : results) {
    if (!result.contains("postprocessed")) continue;
    Json alternatives = Json::object();
    for (const auto& [key, metrics] : result.at("classes").items())
      alternatives[key]["1"] = result.at("postprocessed").value(key, Json());
    result.erase("postprocessed");
    result["alternatives"] = std::move(alternatives);
  }
  return results;
}

Node upgrade_config_file(Node root) {
  const Json config = tree_to_json(root);
  const auto has = [&](const char* key) { return config.is_object() && config.contains(Pointer(key)); };
  const bool has_every_key = has("/train/accumulate") && has("/validation/mirror") && has("/guards/quarantine_share") &&
                             has("/data/deviation");
  return has_every_key ? to_node(upgrade_resolved_config(config, /*keeps_auto=*/true),
                                 root.origin.substr(0, root.origin.rfind(':')))
                       : std::move(root);
}

// A release whose checkpoints did not say which metric they watch wrote a best model exactly if it validated whole
// cases.
void upgrade_checkpoint(TensorSet& state, const RunFolder& folder) {
  if (!state.metadata.contains("patience")) return;
  Json patience = parse_json(state.metadata["patience"], "the checkpoint");
  patience.emplace("watches", is_present(folder.best_model()) ? "validation" : "pseudo-Dice");
  state.metadata["patience"] = to_line(patience);
}

RequestedConfig fit_to_started_folds(const RequestedConfig& fold, const CrossValidationFolder& folder) {
  const auto first = read_manifest_head(folder.fold(0).manifest());
  if (!first || !is_present(folder.description()) || read_json(folder.description()).contains("trainer")) return fold;
  const ConfigValues before = fold.schema->read(to_node(first->at("config"), folder.root));
  Json kept = Json::object();
  std::set<std::string> planned_otherwise{
      "data.crop", "data.normalization", "data.spacing", "pictures.center_crop", "train.optimizer", "validation.tta"};
  // A classifier's steps depend on its fold's cases.
  const std::string task = read_json(folder.fold(0).manifest()).value(Pointer("/plan/task"), "segmentation");
  if (task == "segmentation" && !fold.train.epochs) planned_otherwise.insert("train.steps");
  for (const ConfigKey& key : fold.schema->keys()) {
    const bool has_changed = planned_otherwise.contains(key.name) || key.name.starts_with("augment.");
    if (has_changed && fold.values.is_auto(key.name)) kept[key.name] = before.at(key.name);
  }
  Json& datasets = kept["data.datasets"] = fold.values.at("data.datasets");
  for (std::size_t i = 0; i < std::min(datasets.size(), before.at("data.datasets").size()); ++i) {
    if (datasets[i].at("group_by") == "auto") datasets[i]["group_by"] = before.at("data.datasets")[i].at("group_by");
  }
  RequestedConfig fitted = fold.with(kept);
  fitted.data.converts_units = false;
  return fitted;
}

EarlierPredictions::EarlierPredictions(fs::path root) : root_(std::move(root)) {
  if (read_small_file(root_ / ".model").value_or("").starts_with(R"({"mirror_axes":)"))
    settings_ = read_json(root_ / ".model");
}

void EarlierPredictions::recognize(const ModelFile& model, const std::string& checksum) {
  if (!exist()) return;
  Json& models = settings_["models"];
  std::replace(models.begin(), models.end(), Json(former_checksum(model)), Json(checksum));
}

Json EarlierPredictions::settings(const Json& wanted) const {
  Json stored = settings_;
  stored.emplace("precision", Json(wanted.at("precision")));
  return stored;
}

void EarlierPredictions::adopt(const Ledger& ledger, const fs::path& case_records) const {
  std::vector<fs::path> results{root_ / "volumes.csv", root_ / predictions_name};
  make_directories(real_file_system(), case_records);
  for (const fs::path& entry : list_folder(root_)) {
    const std::string id = entry.extension() == ".gz" ? entry.stem().stem() : entry.stem();
    const fs::path stamp = root_ / ".inputs" / id;
    if (!is_present(stamp)) continue;
    // The stamp was written last, so a mask that is newer has been corrected.
    if (stamp_of(entry).modified_ns <= stamp_of(stamp).modified_ns) results.push_back(entry);
    results.push_back(root_ / "previews" / (id + ".png"));
    if (const fs::path maps = root_ / "probabilities" / id; fs::is_directory(maps))
      std::ranges::copy(list_folder(maps), std::back_inserter(results));
    if (const auto cells = read_small_file(root_ / ".volumes" / id))
      write_durably(real_file_system(), case_records / id, to_sealed({{"volumes", *cells}}));
  }
  if (!ledger.exists()) ledger.inherit(results);
}

void EarlierPredictions::remove_records() const {
  for (const char* name : {".model", ".inputs", ".volumes", ".prepared"}) real_file_system().remove_all(root_ / name);
}

}  // namespace trainer
