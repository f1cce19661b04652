#pragma once

#include "image/picture.h"
#include "sampling/sample.h"

// Samples of pictures to classify.
namespace trainer {

// As draw_batch, but each picture comes once an epoch. One that is not `usable` is replaced by any other.
std::vector<Draw> draw_pictures(const Config& config, std::int64_t timeline, std::int64_t step, const CasePool& cases,
                                const std::function<bool(std::size_t)>& usable);

// A random resized crop, perhaps flipped, with its colours jittered and its answers smoothed.
Sample make_picture_sample(const Picture& picture, const CaseFacts& facts, const Draw& draw, const Plan& plan,
                           const AugmentConfig& augment);

// Blends the first sample with the last, the second with the last but one, and so on, pictures and answers alike.
void mix_up(std::span<Sample> batch, double alpha);

}  // namespace trainer
