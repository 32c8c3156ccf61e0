// The data sets that can be asked for by name.
#pragma once

#include "io/files.h"

namespace flashcaps::data {

// Whether `data` is a path that exists or a known name, or is generated from either.
bool can_locate_data(const std::string& data);

// What finds the same data from any directory.
std::string absolute_data(const std::string& data);

// Whether `data` is a known set in which a mirrored image keeps its label.
bool may_be_flipped(const std::string& data);

// `data` itself if it exists. For a name, its place in the cache, after a download or generating it if need be.
io::Path locate_data(const std::string& data);

}  // namespace flashcaps::data
