#pragma once

#include "base/settings.h"

namespace flashcaps::train {

// The settings of a run that do not belong to its model.
const Schema& run_schema();

// The presets, then each layer (a JSON object) over the ones before it. A layer that sets the run's length, by epochs,
// steps or time, replaces the earlier layers' length.
Settings resolve_settings(const std::vector<Json>& layers);

}  // namespace flashcaps::train
