#pragma once

#include "store/classifier.h"

namespace flashcaps::api {

// An untrained model. `settings` are those of `train`; any weights that they name bring their input, and otherwise it
// has `channels`.
store::Classifier create(const Json& settings, const tasks::TaskKind& task, std::vector<std::string> classes,
                         int64_t channels);

}  // namespace flashcaps::api
