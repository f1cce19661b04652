#include "run/config.h"
#include "tests/support.h"

namespace trainer {
namespace {

// Plans a segmentation run on `count` scans that are all alike.
Config plan_for(int count, const Int3& shape, const Real3& spacing, const ConfigValues& values) {
  Collection collection;
  collection.datasets = {{.channels = {"MRI"}, .labels = {{0, "background"}, {1, "a"}, {2, "b"}}}};
  const Fingerprint fingerprint{.shape = shape, .spacing = spacing, .values = {{1, 5}, {2, 5}}};
  std::vector<CheckedCase> cases(count, {.files = {.images = {"scan"}}, .fingerprint = fingerprint});
  Manifest manifest;
  manifest.cases.resize(cases.size());
  const RequestedConfig requested = read_requested(values.with({{"data.datasets", Json::parse(R"([{"path": "d"}])")}}));
  const MachineConfig machine{.compute = {.device = requested.device}, .cache = "cache"};
  InitialWeights none(std::nullopt);
  const Choices choices =
      task_for(collection)
          .plan({requested, machine.compute, find_architecture("unet", ""), collection, cases, none}, manifest);
  return resolve_config(requested, machine, choices);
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

TEST(Planning, LeavesThickSlicesAloneUntilTheOtherAxesCatchUp) {
  const ConfigValues values = plan_for(30, {320, 320, 20}, {0.625, 0.625, 3.6}, on("cuda:0")).values;
  EXPECT_EQ(values.at("model.kernels")[0], Json({3, 3, 1}));
  EXPECT_EQ(values.at("model.strides")[1], Json({2, 2, 1}));
  EXPECT_EQ(values.at("model.kernels")[2], Json({3, 3, 3}));
  EXPECT_EQ(values.at("model.strides")[3], Json({2, 2, 2}));
}

TEST(Planning, AResolvedConfigPlansTheSame) {
  Random random(Key(6));
  for (int i = 0; i < 60; ++i) {
    const Int3 shape{1 + random.below(600), 1 + random.below(600), 1 + random.below(200)};
    const Real3 spacing{random.uniform(0.5, 1), random.uniform(0.5, 1), random.uniform(0.5, 6)};
    const auto requested = on(i % 2 == 0 ? "cpu" : "cuda:0", {{"model.encoder", i % 3 == 0 ? "residual" : "plain"}});
    const ConfigValues first = plan_for(5, shape, spacing, requested).values;
    ASSERT_EQ(plan_for(5, shape, spacing, first).values.by_key(), first.by_key());
  }
}

TEST(Planning, APatchThatCannotBeHalvedNamesOneThatCan) {
  const ConfigValues values = on("cpu", {{"train.patch_size", {41, 56, 40}}});
  EXPECT_THAT(error_of([&] { plan_for(5, {36, 50, 35}, {1, 1, 1}, values); }), HasSubstr("Use [48, 56, 40]"));
}

}  // namespace
}  // namespace trainer
