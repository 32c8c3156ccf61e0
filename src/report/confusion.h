#pragma once

#include "train/metrics.h"

namespace flashcaps::report {

// For a few classes, the "rows" of a table. For more, the "commonest" confusions, and a "picture" if it can be seen.
Json describe_confusion(const train::Metrics& metrics, const std::vector<std::string>& classes);

}  // namespace flashcaps::report
