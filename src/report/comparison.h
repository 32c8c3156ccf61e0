#pragma once

#include "report/record.h"

namespace flashcaps::report {

// A group for the runs that differ only in seed or fold, in the order of their first runs. Each has a "name" and the
// "settings" that set it apart, the "split", "mean" and "std" of its accuracies, and its "runs".
Json compare(const std::vector<Record>& records);

}  // namespace flashcaps::report
