// Decides which images are copies of one another: with the same pixels, or saved again smaller, with loss, mirrored,
// turned, or at another brightness.
#pragma once

#include <span>

#include "data/dataset.h"
#include "data/look_alikes.h"

namespace flashcaps::data {

// Handwritten ones, or parts on an assembly line, all look alike. So a copy must be much nearer than the crowd of
// look-alikes, which starts at this neighbour.
inline constexpr size_t kCrowd = 8;

// For each query, the digests of the known images that it is a copy of, nearest first. A query whose own digest is
// known gets that alone.
std::vector<std::vector<uint64_t>> find_copies(std::span<const Identity> queries, std::span<const Identity> known,
                                               Likeness likeness);

// For Dataset::copy_sets(). With the pixels at hand, it finds more than find_copies() can.
std::vector<int64_t> find_copy_sets(const Dataset& dataset);

}  // namespace flashcaps::data
