#include "sampling/picture_sample.h"

#include <algorithm>
#include <cmath>

#include "image/intensity.h"

namespace trainer {
namespace {

// After ten shapes that do not fit, it is the whole picture.
Box draw_box(const Picture& picture, const AugmentConfig& augment, Random random) {
  const Box whole{.width = static_cast<double>(picture.width), .height = static_cast<double>(picture.height)};
  const auto [least, most] = augment.crop_range.value();
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = whole.width * whole.height * random.uniform(least, most);
    const double aspect =
        std::exp(random.uniform(std::log(augment.aspect_range[0]), std::log(augment.aspect_range[1])));
    Box box{.width = std::sqrt(area * aspect), .height = std::sqrt(area / aspect)};
    if (box.width > whole.width || box.height > whole.height) continue;
    box.left = random.uniform(0, whole.width - box.width);
    box.top = random.uniform(0, whole.height - box.height);
    return box;
  }
  return whole;
}

void flip(Image& image) {
  for (auto row = image.voxels.begin(); row != image.voxels.end(); row += image.shape[0]) {
    std::reverse(row, row + image.shape[0]);
  }
}

// Brightness, contrast and saturation each move the picture towards or away from a duller one.
void jitter_colours(Image& image, double strength, Random random) {
  const auto move_from = [&](const Image& dull) {
    const auto factor = static_cast<float>(random.uniform(1 - strength, 1 + strength));
    for (std::int64_t c = 0; c < image.channels; ++c) {
      std::ranges::transform(image.channel(c), dull.voxels, image.channel(c).begin(), [&](float value, float base) {
        return std::clamp(base + (factor * (value - base)), 0.0F, 1.0F);
      });
    }
  };
  Image plain(image.shape, 1);
  move_from(plain);
  std::ranges::fill(plain.voxels, static_cast<float>(moments_of(to_grey(image).voxels).mean));
  move_from(plain);
  move_from(to_grey(image));
}

void blend(std::span<float> a, std::span<float> b, float share) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    const float moved = share * (b[i] - a[i]);
    a[i] += moved;
    b[i] -= moved;
  }
}

}  // namespace

std::vector<Draw> draw_pictures(const Config& config, std::int64_t timeline, std::int64_t step, const CasePool& cases,
                                const std::function<bool(std::size_t)>& usable) {
  const Key run_key = Key(static_cast<std::uint64_t>(config.seed)).with("picture").with(timeline);
  const int size = config.train.batch_size.value();
  std::vector<Draw> draws;
  for (int slot = 0; slot < size; ++slot) {
    const std::int64_t position = ((step - 1) * size) + slot;
    const Key key = run_key.with(position);
    std::size_t index = cases.in_turn(run_key.with("epoch"), position);
    for (std::int64_t attempt = 0; !usable(index); ++attempt) index = cases.draw(key.with(attempt));
    draws.push_back({.step = step, .slot = slot, .case_index = index, .seed = key.bits()});
  }
  return draws;
}

Sample make_picture_sample(const Picture& picture, const CaseFacts& facts, const Draw& draw, const Plan& plan,
                           const AugmentConfig& augment) {
  const Key key(draw.seed);
  Sample sample{.draw = draw,
                .image = resize_box(picture, draw_box(picture, augment, Random(key.with("crop"))), plan.patch[0]),
                .answers = picture_answers(facts, plan.head)};
  if (Random(key.with("mirror")).chance(augment.mirror)) flip(sample.image);
  if (augment.colour_jitter > 0) jitter_colours(sample.image, augment.colour_jitter, Random(key.with("colour")));
  normalize(sample.image, plan.preprocessing.channels);

  const double even = plan.head.target == HeadTarget::whole_case ? 1 / static_cast<double>(sample.answers.size()) : 0.5;
  for (float& answer : sample.answers) {
    if (answer != unknown_answer) answer = static_cast<float>(std::lerp(answer, even, augment.label_smoothing));
  }
  return sample;
}

void mix_up(std::span<Sample> batch, double alpha) {
  for (std::size_t i = 0; alpha > 0 && i < batch.size() / 2; ++i) {
    Sample& a = batch[i];
    Sample& b = batch[batch.size() - 1 - i];
    const auto share = static_cast<float>(Random(Key(a.draw.seed).with("mixup")).beta(alpha));
    blend(a.image.voxels, b.image.voxels, share);
    for (std::size_t k = 0; k < a.answers.size(); ++k) {
      if (std::min(a.answers[k], b.answers[k]) == unknown_answer) a.answers[k] = b.answers[k] = unknown_answer;
    }
    blend(a.answers, b.answers, share);
  }
}

}  // namespace trainer
