// Decides which images are copies of one another: with the same pixels, or saved again smaller or with loss.
#pragma once

#include <span>

#include "data/identity.h"

namespace flashcaps::data {

// For each query, the digests of the known images that it is a copy of, nearest first. A query whose own digest is
// known gets that alone.
std::vector<std::vector<uint64_t>> find_copies(std::span<const Identity> queries, std::span<const Identity> known);

// For each image, a number below their count that it shares with its copies, and with theirs.
std::vector<int64_t> copy_sets(std::span<const Identity> images);

}  // namespace flashcaps::data
