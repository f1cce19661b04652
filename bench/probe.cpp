// Our side of the benchmarks: one part of a run, by itself. For each line on standard input it does a round of the
// work, and prints the seconds that one piece of it took.
//
// Usage: bench_probe patches RUN COUNT | steps RUN COUNT | prepare RUN IMAGE LABEL

#include <ctime>
#include <iostream>

#include "base/log.h"
#include "dataset/decode.h"
#include "dataset/prepare.h"
#include "device/device.h"
#include "telemetry/gauges.h"
#include "train/learner.h"

namespace trainer {
namespace {

using Round = std::function<double()>;

PreparedCase first_case(const Manifest& manifest) {
  const auto record = std::ranges::find(manifest.cases, Role::training, &CaseRecord::role);
  const fs::path path = prepared_path(manifest.config.data.cache.value(), manifest, *record);
  return read_prepared_case(MappedFile(path), path, Verify::always);
}

Sample sample_of(const Manifest& manifest, const PreparedCase& prepared, std::uint64_t number) {
  const Draw draw{.on_foreground = number % 2 == 1, .seed = number};
  return make_sample(prepared, {.annotated = manifest.datasets[0].annotated}, draw, manifest.plan,
                     manifest.config.augment);
}

Sample made_up_picture(const Plan& plan, std::uint64_t number) {
  Sample sample{.image = Image(plan.patch, 3), .answers = std::vector<float>(plan.head.names.size())};
  Random(Key(number)).fill_normal(sample.image.voxels, 1);
  sample.answers[number % sample.answers.size()] = 1;
  return sample;
}

// In CPU seconds.
Round patches(const Manifest& manifest, int count) {
  return [&manifest, count, prepared = first_case(manifest), number = std::uint64_t{0}]() mutable {
    const std::clock_t start = std::clock();
    for (int i = 0; i < count; ++i) sample_of(manifest, prepared, number++);
    return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / count;
  };
}

// On one batch, with no loader, guard, record or monitor.
Round steps(const Manifest& manifest, int count) {
  const TrainConfig& train = manifest.config.train;
  set_up_compute(manifest.config);
  std::vector<Sample> batch(static_cast<std::size_t>(train.batch_size.value()));
  for (std::uint64_t i = 0; i < batch.size(); ++i) {
    batch[i] = manifest.plan.task == Task::segmentation ? sample_of(manifest, first_case(manifest), i)
                                                        : made_up_picture(manifest.plan, i);
  }
  const auto learner = std::make_shared<Learner>(manifest.config, manifest.plan);
  learner->start();
  return [&train, count, batch, learner] {
    const Stopwatch stopwatch;
    for (int i = 0; i < count; ++i) {
      if (!learner->step(batch, micro_batch_size(train), 1e-5, [] {}).applied) {
        throw Error(ExitCode::cannot_continue, "a step was not finite.");
      }
    }
    return stopwatch.seconds() / count;
  };
}

Round prepare(const Manifest& manifest, const std::string& image, const std::string& label) {
  const PrepareJob job{.images = {image},
                       .label = label,
                       .preprocessing = manifest.plan.preprocessing,
                       .coding = manifest.datasets[0].coding,
                       .destination = manifest.config.output / "prepared.safetensors"};
  return [job] {
    fs::remove(job.destination);
    const Stopwatch stopwatch;
    prepare_case(job);
    return stopwatch.seconds();
  };
}

void serve(const std::vector<std::string>& words) {
  const Manifest manifest = read_manifest(fs::path(words.at(1)) / "manifest.json").value();
  const Round round = words[0] == "prepare"
                          ? prepare(manifest, words.at(2), words.at(3))
                          : (words[0] == "patches" ? patches : steps)(manifest, std::stoi(words.at(2)));
  for (std::string line; std::getline(std::cin, line);) std::cout << to_line(round()) << '\n' << std::flush;
}

}  // namespace
}  // namespace trainer

int main(int argc, char** argv) {
  try {
    trainer::serve({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "bench_probe: " << error.what() << '\n';
    return 1;
  }
}
