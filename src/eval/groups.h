#pragma once

#include "eval/scores.h"
#include "store/classifier.h"

namespace flashcaps::eval {

// Each group, such as a patient or a slide, decided as a whole from the mean of its images' probabilities. An image
// without a group counts alone. Nothing unless some group has several images.
std::optional<GroupScores> score_groups(const store::Classifier& classifier, const tasks::Outcomes& images);

}  // namespace flashcaps::eval
