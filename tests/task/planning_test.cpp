#include <fstream>

#include "run/config.h"
#include "tests/support.h"

namespace trainer {
namespace {

Config plan_on(const std::vector<CheckedCase>& cases, const std::map<int, std::string>& labels,
               const ConfigValues& values) {
  Collection collection;
  collection.datasets = {{.channels = {"MRI"}, .labels = labels}};
  Manifest manifest;
  manifest.cases.resize(cases.size());
  const RequestedConfig requested =
      read_requested(config_schema(), values.with({{"data.datasets", Json::parse(R"([{"path": "d"}])")}}));
  const MachineConfig machine{.compute = {.device = requested.device}, .cache = "cache"};
  InitialWeights none(std::nullopt);
  std::vector<CheckedCase> checked = cases;
  for (CheckedCase& each : checked) each.fingerprint.nonzero = Box::whole(each.fingerprint.shape);
  const Choices choices =
      task_for(collection)
          .plan({requested, machine.compute, find_architecture("unet", ""), collection, checked, none}, manifest);
  return resolve_config(requested, machine, choices);
}

// Plans a segmentation run on `count` scans that are all alike. The thinner of their two classes has this thickness.
Config plan_for(int count, const Int3& shape, const Real3& spacing, const ConfigValues& values, double thickness = 1) {
  Fingerprint fingerprint{.shape = shape, .spacing = spacing, .values = {{1, 5}, {2, 50}}};
  fingerprint.geometry[1].thickness = thickness;
  fingerprint.geometry[2].thickness = 3 * thickness;
  const std::vector<CheckedCase> cases(count, {.files = {.images = {"scan"}}, .fingerprint = fingerprint});
  return plan_on(cases, {{0, "background"}, {1, "a"}, {2, "b"}}, values);
}

ConfigValues on(const char* device, const Json& more = Json::object()) {
  return ConfigValues(more).with({{"device", device}});
}

TEST(Planning, GivesNnUNetsPlanForHippocampus) {
  const Config config = plan_for(260, {36, 50, 35}, {1, 1, 1}, on("cuda:0"));
  EXPECT_EQ(config.values.at("train.patch_size"), Json({40, 56, 40}));
  EXPECT_EQ(config.values.at("model.features"), Json({32, 64, 128, 256}));
  EXPECT_EQ(config.train.batch_size, 9);
  EXPECT_EQ(config.train.steps, 250'000);
  EXPECT_EQ(config.optimizer.kind, OptimizerKind::sgd);
}

// Our plan from nnU-Net's fingerprint of a dataset, in the form of `theirs`, which is a line of nnunet_plans.jsonl.
Json plan_like(const Json& theirs, const fs::path& folder) {
  const Json fingerprint = read_json(folder / "dataset_fingerprint.json");
  std::vector<CheckedCase> cases;
  for (std::size_t i = 0; i < fingerprint.at("spacings").size(); ++i) {
    const Real3 spacing = fingerprint["spacings"][i];
    const Fingerprint one{.shape = tensor_order(fingerprint["shapes_after_crop"][i]),
                          .spacing = {spacing[2], spacing[1], spacing[0]}};
    cases.push_back({.files = {.images = {"scan"}}, .fingerprint = one});
  }
  std::map<int, std::string> labels;
  const Json description = read_json(folder / "dataset.json");
  for (const auto& [name, value] : description.at("labels").items()) labels[static_cast<int>(labels.size())] = name;
  const std::size_t dimensions = theirs["patch"].size();
  const Json keys{{"model.encoder", theirs["encoder"]}, {"data.slice_axis", dimensions == 2 ? "auto" : "none"}};
  const ConfigValues values = plan_on(cases, labels, on("cuda:0", keys)).values;

  Json ours = theirs;
  ours["spacing"] = Json::array();
  for (int axis = 0; axis < 3; ++axis) {
    if (values.at("data.slice_axis") == std::string("xyz").substr(axis, 1)) continue;
    const double spacing = values.at("data.spacing")[axis];
    const double rounded = theirs["spacing"].at(ours["spacing"].size());
    ours["spacing"].push_back(std::abs(spacing - rounded) < 1e-4 ? rounded : spacing);
  }
  const auto used = [&](const Json& sides) {
    return std::vector<int>(sides.begin(), sides.begin() + std::ssize(theirs["patch"]));
  };
  ours["patch"] = used(values.at("train.patch_size"));
  ours["batch"] = values.at("train.batch_size");
  ours["batch_dice"] = values.at("train.batch_dice");
  for (const std::string key : {"kernels", "strides"}) {
    std::vector<std::string> stages;
    for (const Json& stage : values.at("model." + key)) stages.push_back(fmt::to_string(fmt::join(used(stage), "")));
    ours[key] = join(stages, " ");
  }
  return ours;
}

// `python -m bench.nnunet_plans` wrote the file, from nnU-Net 2.8.1.
TEST(Planning, GivesNnUNetsPlansForPublicDatasets) {
  const fs::path fingerprints = fs::path(SOURCE_FOLDER).parent_path() / "shared/data/nnunet-fingerprints";
  if (!fs::exists(fingerprints)) GTEST_SKIP() << "it needs " << fingerprints;
  std::ifstream lines(SOURCE_FOLDER "/tests/task/nnunet_plans.jsonl");
  int count = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    Json theirs = Json::parse(line);
    // The one difference. nnU-Net uses batch Dice if it plans a cascade, which it does about where a patch holds under
    // an eighth of the median scan. That fraction is our rule, and this patch is just below it.
    if (theirs["dataset"] == "Dataset009_Spleen" && theirs["encoder"] == "resenc_l") theirs["batch_dice"] = true;
    EXPECT_EQ(to_line(plan_like(theirs, fingerprints / theirs["dataset"].get<std::string>())), to_line(theirs));
  }
  EXPECT_EQ(count, 14 * 4 * 2);
}

TEST(Planning, ThickSlicesAreRotatedInTheirPlaneWhateverThePatchsShape) {
  const auto axes_for = [](const Real3& spacing) {
    const ConfigValues cube = on("cpu", {{"train.patch_size", {32, 32, 32}}});
    return plan_for(5, {99, 99, 99}, spacing, cube).values.at("augment.rotate_axes");
  };
  EXPECT_EQ(axes_for({5, 1, 1}), Json::array({"x"}));
  EXPECT_EQ(axes_for({1, 1, 5}), Json::array({"z"}));
  EXPECT_EQ(axes_for({1, 1, 2}), Json({"x", "y", "z"}));
}

TEST(Planning, LeavesThickSlicesAloneUntilTheOtherAxesCatchUp) {
  const ConfigValues values = plan_for(30, {320, 320, 20}, {0.625, 0.625, 3.6}, on("cuda:0")).values;
  EXPECT_EQ(values.at("model.kernels")[0], Json({3, 3, 1}));
  EXPECT_EQ(values.at("model.strides")[1], Json({2, 2, 1}));
  EXPECT_EQ(values.at("model.kernels")[2], Json({3, 3, 3}));
  EXPECT_EQ(values.at("model.strides")[3], Json({2, 2, 2}));
}

TEST(Planning, ThickSlicesAreMadeThinnerOnlyIfThePlaneKeepsItsDetail) {
  const auto spacing_for = [](double thickness) {
    std::vector<CheckedCase> cases;
    for (int number = 0; number < 20; ++number) {
      Fingerprint fingerprint{
          .shape = {320, 320, 20}, .spacing = {0.5, 0.5, number < 5 ? 3.0 : 6.0}, .values = {{1, 5}}};
      fingerprint.geometry[1].thickness = thickness;
      cases.push_back({.files = {.images = {"scan"}}, .fingerprint = fingerprint});
    }
    return plan_on(cases, {{0, "background"}, {1, "a"}}, on("cpu")).values.at("data.spacing").get<Real3>();
  };
  EXPECT_EQ(spacing_for(3), (Real3{0.5, 0.5, 3}));
  EXPECT_THAT(spacing_for(15), ElementsAre(testing::Gt(1), testing::Gt(1), 6));
}

TEST(Planning, ACpuCoarsensTheSpacingAsFarAsTheThinnestClassAllows) {
  const auto spacing_for = [](const ConfigValues& values, double thickness) {
    return plan_for(30, {320, 320, 20}, {0.625, 0.625, 3.6}, values, thickness).values.at("data.spacing").get<Real3>();
  };
  const Real3 native{0.625, 0.625, 3.6};
  EXPECT_EQ(spacing_for(on("cpu"), 7), native);
  const Real3 limited = spacing_for(on("cpu"), 15);
  EXPECT_NEAR(limited[0], 1.48, 0.02);
  EXPECT_EQ(limited[1], limited[0]);
  EXPECT_EQ(limited[2], 3.6);
  EXPECT_LT(spacing_for(on("cpu"), 1000)[0], native[2]) << "a patch covers the whole scan before that";

  EXPECT_EQ(spacing_for(on("cuda:0"), 15), native);
  EXPECT_EQ(spacing_for(on("cpu", {{"data.spacing", native}}), 15), native);
  EXPECT_EQ(spacing_for(on("cpu", {{"train.patch_size", {64, 64, 16}}}), 15), native);
}

ConfigValues small_scans_for(int steps, int cases, const char* device = "cuda:0") {
  const Json keys{{"train.steps", steps}, {"train.batch_size", 2}, {"train.patch_size", {40, 28, 40}}};
  return plan_for(cases, {36, 56, 35}, {1, 1, 1}, on(device, keys)).values;
}

TEST(Planning, ALongRunKeepsNnUNetsAugmentation) {
  const ConfigValues values = small_scans_for(25'000, 30);
  EXPECT_EQ(values.at("augment.mirror_axes"), Json({"x", "y", "z"}));
  EXPECT_EQ(values.at("augment.rotate"), 0.2);
  EXPECT_EQ(values.at("augment.stretch"), 0);
  EXPECT_EQ(values.at("augment.blur"), 0.2);
  EXPECT_EQ(values.at("augment.overhang"), true);
  EXPECT_EQ(small_scans_for(24'999, 30).at("augment.overhang"), false);
}

// A patch holds half of a scan, so a step shows one scan's worth of voxels.
TEST(Planning, AugmentationGrowsWithHowOftenAVoxelIsSeen) {
  for (const char* device : {"cpu", "cuda:0"}) {
    EXPECT_EQ(small_scans_for(10, 100, device).at("augment.rotate"), 0.2);
    EXPECT_EQ(small_scans_for(1600, 100, device).at("augment.rotate"), 0.2);
    EXPECT_EQ(small_scans_for(3200, 100, device).at("augment.rotate"), 0.43);
    EXPECT_EQ(small_scans_for(1600, 25, device).at("augment.rotate"), 0.67);
    EXPECT_EQ(small_scans_for(1600, 25, device).at("augment.translate"), 0.1);
    EXPECT_EQ(small_scans_for(20'000, 25, device).at("augment.rotate"), 0.9);
  }
}

TEST(Planning, AResolvedConfigPlansTheSame) {
  Random random(Key(6));
  for (int i = 0; i < 60; ++i) {
    const Int3 shape{1 + random.below(600), 1 + random.below(600), 1 + random.below(200)};
    const Real3 spacing{random.uniform(0.5, 1), random.uniform(0.5, 1), random.uniform(0.5, 6)};
    const auto requested = on(i % 2 == 0 ? "cpu" : "cuda:0", {{"model.encoder", i % 3 == 0 ? "residual" : "plain"}});
    const ConfigValues first = plan_for(5, shape, spacing, requested, i).values;
    ASSERT_EQ(plan_for(5, shape, spacing, first, i).values.by_key(), first.by_key());
  }
}

TEST(Planning, APatchThatCannotBeHalvedNamesOneThatCan) {
  const ConfigValues values = on("cpu", {{"train.patch_size", {41, 56, 40}}});
  EXPECT_THAT(error_of([&] { plan_for(5, {36, 50, 35}, {1, 1, 1}, values); }), HasSubstr("Use [48, 56, 40]"));
}

}  // namespace
}  // namespace trainer
