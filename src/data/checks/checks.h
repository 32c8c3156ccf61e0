// Checks that try to refute a reading from the data itself, whatever its layout. Each returns the first cause that it
// finds, or else nothing, and may add warnings of what is merely odd.
#pragma once

#include "data/dataset.h"

namespace flashcaps::data {

// What a refusal offers where the data may be for another task.
inline constexpr const char* kWayToNumbers = "--set task=numbers";
inline constexpr const char* kWayToMasks = "--set task=masks";

class Refuted : public Error {
 public:
  using Error::Error;
};

// From the names and sizes of the classes, and the paths of their images. A model's own classes are never refuted.
std::string refute_classes(Catalog& catalog, const ReadOptions& options);

// From the decoded images. `catalog` is what the data set was made of.
std::string refute_pictures(const Dataset& dataset, Catalog& catalog, const ReadOptions& options);

// Throws the cause, if there is one, with the catalog's way to confirm its reading. If the user has done that, it
// becomes a warning.
void reject_if_refuted(const std::string& cause, const io::Path& data, const ReadOptions& options, Catalog& catalog);

}  // namespace flashcaps::data
