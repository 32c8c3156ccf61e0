// The HTML pages. They refer to no other file, and all text in them is escaped. Only the review holds a script.
#pragma once

#include "report/comparison.h"

namespace flashcaps::report {

struct Page {
  std::string html;
  std::vector<std::pair<std::string, std::string>> charts;  // A name for each one's file, and that file as SVG.
};

// `findings` are examine()'s and a selection's, of the images of `record.score.split`; or null.
Page run_page(const Record& record, const Json& findings);

// `findings` are describe_predictions()'s, and the "spreads" of the metrics.
Page folds_page(const io::Path& folder, const std::vector<Record>& folds, const Json& findings);

// `findings` are describe_curves()'s.
std::vector<std::pair<std::string, std::string>> curve_charts(Json findings);
// `contents` are as templates/review.js describes them.
Page review_page(const std::string& title, const Json& contents);
Page comparison_page(const std::vector<Record>& records, const std::string& metric, const std::vector<RunGroup>& groups,
                     const std::vector<GroupDifference>& differences);

// Whether one of the above wrote the file.
bool is_page(const io::Path& path);

}  // namespace flashcaps::report
