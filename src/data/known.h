// The data sets that can be asked for by name.
#pragma once

#include "io/files.h"

namespace flashcaps::data {

// A path that exists comes before a name.
bool is_known_data(const std::string& data);

// Whether `data` is a known set in which a mirrored image keeps its label.
bool may_be_flipped(const std::string& data);

// `data` itself if it exists. For a known name, its place in the cache, after a download if need be.
io::Path locate_data(const std::string& data);

}  // namespace flashcaps::data
