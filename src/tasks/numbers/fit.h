#pragma once

#include "train/plan.h"

namespace flashcaps::tasks {

inline constexpr double kCoverage = 0.9;  // Of the intervals.

// As MeasuredTask::cross_fit(). It sets all of the head but the two terms that the loop trains.
std::vector<at::Tensor> fit_numbers(const train::Plan& plan, const config::Options& options);

}  // namespace flashcaps::tasks
