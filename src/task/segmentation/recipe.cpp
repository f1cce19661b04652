#include "task/segmentation/recipe.h"

namespace trainer {
namespace {

// nnU-Net's SGD needs a long run, and in a shorter one AdamW gets much further. Muon gets further still. It is left
// out where the weights may be pretrained.
OptimizerKind default_optimizer(const Planning& planning, std::int64_t steps) {
  if (is_long_run(steps)) return OptimizerKind::sgd;
  const bool is_new_network = !planning.initial_weights.are_given() && !planning.requested.network_file;
  return steps < 10'000 && is_new_network ? OptimizerKind::muon : OptimizerKind::adamw;
}

}  // namespace

Recipe segmentation_recipe(const Planning& planning, int planned_batch, std::int64_t training_cases, bool decay_norms) {
  const RequestedTraining& train = planning.requested.train;
  const int batch = batch_size_for(train, planned_batch);
  const auto steps = requested_steps(train, batch, training_cases)
                         .value_or(steps_or_no_limit(train, planning.compute.on_cpu() ? 3000 : 250'000));
  const auto expected = expected_steps(train, planning.compute, steps);
  const auto optimizer = train.optimizer.value_or(default_optimizer(planning, expected));
  const bool sgd = optimizer == OptimizerKind::sgd;
  return {.batch_size = batch,
          .steps = steps,
          .optimizer = optimizer,
          .learning_rate = optimizer == OptimizerKind::adamw ? 3e-3 : 1e-2,
          .weight_decay = sgd ? 3e-5 : 1e-2,
          .decay_norms = decay_norms,
          .momentum = sgd ? 0.99 : 0.9,
          .warmup_steps = sgd ? 0 : std::min<std::int64_t>(expected / 50, 1000)};
}

}  // namespace trainer
