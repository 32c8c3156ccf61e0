#pragma once

#include "tasks/metrics.h"

namespace flashcaps::report {

// For a few classes, the "rows" of a table. For more, the "commonest" confusions, and a "picture" if it can be seen.
Json describe_confusion(const tasks::Metrics& metrics, const std::vector<std::string>& classes);

}  // namespace flashcaps::report
