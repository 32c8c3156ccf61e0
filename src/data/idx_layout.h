#pragma once

#include <optional>

#include "data/dataset.h"

namespace flashcaps::data {

// Reads a folder of IDX pairs, or one images file with its labels beside it. Nothing if `path` is neither.
std::optional<Dataset> load_idx_layout(const io::Path& path);

}  // namespace flashcaps::data
