#include "config/plan.h"

#include "system/text.h"

namespace trainer {
namespace {

// In version 1 of the formats, a plan has these keys in this order, even those that it leaves empty. The earliest
// plans lack the first two.
constexpr std::string_view plan_outline = R"({
  "task": "segmentation",
  "network": {"name": "unet", "width": 0, "heads": 0, "blocks": [], "script": ""},
  "preprocessing": {},
  "labeling": {"values": [], "targets": [], "activation": "softmax", "with_ignored": false},
  "head": {},
  "patch": [],
  "stages": [],
  "mirror_axes": []
})";

}  // namespace

Normalization default_normalization(const std::string& channel_name) {
  const std::string name = lower_case(channel_name);
  if (name == "ct") return Normalization::ct;
  return name == "nonorm" ? Normalization::none : Normalization::zscore;
}

void to_json(Json& json, const Plan& plan) {
  json = Json::parse(plan_outline);
  json.update(plan.parts, /*merge_objects=*/true);
  json["task"] = plan.task;
  json["network"]["name"] = plan.architecture;
  json["network"]["script"] = plan.script;
  json["preprocessing"] = plan.preprocessing;
  json["head"] = plan.head;
  json["patch"] = plan.patch;
  json["mirror_axes"] = plan.mirror_axes;
}

Plan read_plan(const Json& stored, const fs::path& source) {
  Json json = Json::parse(plan_outline);
  json.update(stored, /*merge_objects=*/true);
  Plan plan;
  plan.task = json.at("task");
  plan.architecture = json.at("network").at("name");
  plan.script = json.at("network").at("script");
  plan.preprocessing = from_stored<Preprocessing>(json.at("preprocessing"), source);
  plan.head = from_stored<Head>(json.at("head"), source);
  plan.patch = json.at("patch");
  plan.mirror_axes = json.at("mirror_axes").get<std::vector<int>>();
  plan.parts = json;
  plan.source = source;
  return plan;
}

}  // namespace trainer
