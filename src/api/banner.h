#pragma once

#include "train/plan.h"

namespace flashcaps::api {

// Tells the user what a run is about to do.
void print_banner(const data::Dataset& dataset, const train::Plan& plan, const config::Options& options,
                  const std::string& why_weights, at::Device device, const io::Path& folder);

}  // namespace flashcaps::api
