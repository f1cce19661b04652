#include "train/learner.h"

#include "tests/support.h"
#include "train/schedule.h"

namespace trainer {
namespace {

class Learning : public testing::Test {
 protected:
  Learning() {
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      Sample& sample = batch.emplace_back(Draw{.seed = seed}, Image({8, 8, 8}, 1), Mask({8, 8, 8}, 1));
      Random(Key(seed)).fill_normal(sample.image.voxels, 1);
      std::ranges::transform(sample.image.voxels, sample.label.voxels.begin(),
                             [](float value) { return value > 0.5F; });
    }
  }

  static std::string state_of(Learner& learner) { return EncodedTensors(learner.state()).copy(); }
  StepResult step(Learner& learner, int micro_batch = 3) const {
    return learner.step(batch, micro_batch, 0.01, [] {});
  }

  Config config{
      .device = "cpu",
      .model = {.dropout = 0.2},
      .train = {.precision = Precision::fp32, .optimizer = OptimizerKind::adamw, .weight_decay = 0, .momentum = 0.9}};
  Plan plan{.preprocessing =
                {
                    .channels = {{}},
                },
            .labeling = {.values = {0, 1}, .targets = {{"a", 1, {1}}}},
            .stages = {{4, {3, 3, 3}, {1, 1, 1}}, {8, {3, 3, 3}, {2, 2, 2}}}};
  std::vector<Sample> batch;
};

TEST_F(Learning, MicroBatchesOnlyDivideTheBatch) {
  Learner learner(config, plan);
  learner.start();
  const StepResult whole = step(learner, 3);
  learner.start();
  const StepResult parts = step(learner, 2);
  EXPECT_THAT(parts.losses, testing::Pointwise(testing::FloatNear(1e-5F), whole.losses));
  EXPECT_NEAR(parts.gradient_norm / whole.gradient_norm, 1, 1e-4);
}

TEST_F(Learning, ARestoredLearnerGoesOnBitForBitInEachPrecision) {
  for (const Precision precision : {Precision::fp32, Precision::bf16, Precision::fp16}) {
    config.train.precision = precision;
    Learner first(config, plan);
    first.start();
    const float loss = step(first).losses[0];
    const std::string saved = state_of(first);
    Learner second(config, plan);
    second.restore(decode_tensors(bytes_of(saved), "saved", Verify::always));
    for (int i = 0; i < 10; ++i) EXPECT_EQ(step(first).losses, step(second).losses);
    EXPECT_EQ(state_of(first), state_of(second));
    EXPECT_LT(step(first).losses[0], loss);
  }
}

TEST_F(Learning, AnOverflowLowersTheScaleAndLosesNoStep) {
  config.train.precision = Precision::fp16;
  Learner learner(config, plan);
  learner.start();
  TensorSet state = learner.state();
  state.metadata["counters"] = R"({"loss_scale": 16777216})";
  learner.restore(state);
  const StepResult result = step(learner);
  EXPECT_TRUE(result.applied);
  EXPECT_LT(result.loss_scale, 16777216);
  EXPECT_EQ(Json::parse(learner.state().metadata["counters"])["loss_scale"], result.loss_scale);
}

TEST_F(Learning, AStepThatFailsHalfwayOrIsNotFiniteLeavesNoTrace) {
  Learner reference(config, plan);
  reference.start();
  step(reference, 1);

  Learner learner(config, plan);
  learner.start();
  int parts = 0;
  const auto fail_third = [&] {
    if (++parts == 3) throw std::bad_alloc();
  };
  EXPECT_THROW(learner.step(batch, 1, 0.01, fail_third), std::bad_alloc);
  const float voxel = std::exchange(batch[1].image.voxels[9], NAN);
  EXPECT_FALSE(step(learner, 1).applied);
  batch[1].image.voxels[9] = voxel;
  step(learner, 1);
  EXPECT_EQ(state_of(learner), state_of(reference));
}

TEST(Schedule, WarmsUpThenDecays) {
  TrainConfig train{.learning_rate = 2, .warmup_steps = 10};
  EXPECT_DOUBLE_EQ(learning_rate_at(train, 5, 110), 1);
  EXPECT_DOUBLE_EQ(learning_rate_at(train, 11, 110), 2);
  EXPECT_DOUBLE_EQ(learning_rate_at(train, 61, 110), 2 * std::pow(0.5, 0.9));
  train.schedule = Decay::cosine;
  EXPECT_NEAR(learning_rate_at(train, 61, 110), 1, 1e-12);
  EXPECT_GT(learning_rate_at(train, 110, 110), 0);
}

}  // namespace
}  // namespace trainer
