#include <ATen/TensorOperators.h>

#include "model/norm_activation.h"
#include "model/unet.h"
#include "task/losses.h"
#include "tests/support.h"
#include "train/optimizer.h"

// All that needs LibTorch's headers is in this one file, since each such file is slow to compile.
namespace trainer {
namespace {

at::Tensor noise(const std::vector<std::int64_t>& shape, std::uint64_t seed) {
  std::vector<float> values(static_cast<std::size_t>(c10::multiply_integers(shape)));
  Random(Key(seed)).fill_normal(values, 1);
  return borrow(values.data(), shape, at::kFloat).clone();
}

float relative_error(const at::Tensor& value, const at::Tensor& reference) {
  return ((value - reference).norm() / reference.norm()).item<float>();
}

TEST(NormActivation, ValuesAndGradientsAgreeWithAutograd) {
  for (const auto type : {at::kFloat, at::kBFloat16}) {
    for (const std::int64_t channels : {1, 3, 16, 70}) {
      const std::vector<std::int64_t> shape{2, channels, 9, 17, 23};
      const auto run = [&](auto operation, at::ScalarType compute) {
        const at::Tensor x = ((2 * noise(shape, 1)) + 3).to(type).to(compute).requires_grad_();
        const at::Tensor weight = noise({channels}, 2).requires_grad_();
        const at::Tensor bias = noise({channels}, 3).requires_grad_();
        const at::Tensor y = operation(x, weight, bias);
        y.backward(noise(shape, 4).to(type).to(compute));
        return std::array{y.detach(), x.grad(), weight.grad(), bias.grad()};
      };
      const auto ours = run(norm_and_activate, type);
      const auto theirs = run(norm_and_activate_generic, at::kFloat);
      for (std::size_t i = 0; i < ours.size(); ++i) {
        EXPECT_LT(relative_error(ours[i], theirs[i]), type == at::kBFloat16 && i < 2 ? 4e-3 : 1e-4)
            << channels << " " << i;
      }
    }
  }
}

TEST(UNet, HasNnUNetsNamesAndOneOutputForEachLevel) {
  const Plan plan{.preprocessing = {.channels = {{}, {}}, .classes = {{}, {}, {}}},
                  .stages = {{4, {3, 3, 1}, {1, 1, 1}}, {6, {3, 3, 3}, {2, 2, 1}}, {8, {3, 3, 3}, {2, 2, 2}}}};
  UNet network(plan, at::kCPU);
  network.initialize(Key(0));
  const auto shape = [&](const char* name) { return network.parameters().at(name).sizes().vec(); };
  EXPECT_THAT(shape("encoder.stages.0.0.convs.0.conv.weight"), ElementsAre(4, 2, 1, 3, 3));
  EXPECT_THAT(shape("decoder.transpconvs.1.weight"), ElementsAre(6, 4, 1, 2, 2));
  EXPECT_THAT(shape("decoder.stages.0.convs.0.conv.weight"), ElementsAre(6, 12, 3, 3, 3));
  const auto scores = network.forward(noise({1, 2, 4, 8, 12}, 1), 2);
  EXPECT_THAT(scores.at(0).sizes().vec(), ElementsAre(1, 3, 4, 8, 12));
  EXPECT_THAT(scores.at(1).sizes().vec(), ElementsAre(1, 3, 4, 4, 6));
}

TEST(SegmentationLoss, IsCrossEntropyPlusOneMinusForegroundDice) {
  const std::array<std::uint8_t, 8> classes{0, 0, 0, 0, 0, 0, 1, 1};
  const at::Tensor labels = borrow(classes.data(), {1, 1, 2, 2, 2}, at::kByte);
  const at::Tensor undecided = 0 * noise({1, 2, 2, 2, 2}, 1);
  const double fine = std::numbers::ln2 + 1 - (2 * 1.0 / (4 + 2));
  const double coarse = std::numbers::ln2 + 1 - (2 * 0.5 / (0.5 + 1));  // its one voxel is the last
  EXPECT_NEAR(segmentation_loss({undecided}, labels).item<double>(), fine, 1e-5);
  EXPECT_NEAR(segmentation_loss({undecided, 0 * noise({1, 2, 1, 1, 1}, 1)}, labels).item<double>(),
              ((2 * fine) + coarse) / 3, 1e-5);
}

// Two updates of 40 values that start at 1, with a gradient of 4 that is divided by 2.
float after_two_updates(OptimizerKind kind, double momentum) {
  const at::Tensor parameter = ((0 * noise({40}, 1)) + 1).requires_grad_();
  Optimizer optimizer({.optimizer = kind, .weight_decay = 0.5, .momentum = momentum}, {{"p", parameter}});
  for (const int count : {1, 2}) {
    parameter.mutable_grad() = (0 * parameter.detach()) + 4;
    optimizer.update(count, 0.1, 2);
  }
  return parameter.mean().item<float>();
}

TEST(Optimizer, FollowsTheTextbookUpdates) {
  EXPECT_NEAR(after_two_updates(OptimizerKind::adamw, 0.9), (((0.95 - 0.1) * 0.95) - 0.1), 1e-6);
  EXPECT_NEAR(after_two_updates(OptimizerKind::sgd, 0), 0.75 - (0.1 * 2.375), 1e-6);
  const double first = 1 - (0.1 * 1.9 * 2.5);
  const double gradient = 2 + (0.5 * first);
  EXPECT_NEAR(after_two_updates(OptimizerKind::sgd, 0.9), first - (0.1 * (gradient + (0.9 * ((0.9 * 2.5) + gradient)))),
              1e-6);
}

}  // namespace
}  // namespace trainer
