// The HTML pages. They hold no script and refer to no other file, and all text in them is escaped.
#pragma once

#include "report/comparison.h"

namespace flashcaps::report {

// `findings` are examine()'s and a selection's, of the images of `record.score.split`; or null.
std::string run_page(const Record& record, const Json& findings);

std::string comparison_page(const std::vector<Record>& records, const std::vector<RunGroup>& groups);

// Whether one of the above wrote the file.
bool is_page(const io::Path& path);

}  // namespace flashcaps::report
