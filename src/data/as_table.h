#pragma once

#include "data/dataset.h"

namespace flashcaps::data {

// Writes each image's path, label, split and group as a CSV file, which reads as the same data set.
void write_as_table(const Dataset& dataset, const io::Path& file);

}  // namespace flashcaps::data
