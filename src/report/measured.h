#pragma once

#include "eval/measurement.h"
#include "report/findings.h"

namespace flashcaps::report {

// For the page of a measured task: "count", "figures", "outputs" and "own_charts".
Json describe_measurement(const eval::Measurement& measurement, const tasks::Figures& figures);
// "galleries", of the images that it was made of, and "gallery_text".
Json draw_galleries(const Examined& subject, const eval::Measurement& measurement);

}  // namespace flashcaps::report
