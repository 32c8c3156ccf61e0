#pragma once

#include "data/dataset.h"

namespace flashcaps::data {

// By source, where the images' names start, in full. Throws unless they are files that a table can list.
std::vector<io::Path> folders_of_files(const Dataset& dataset);

// Writes each image's path, label, split and group as a CSV file, which reads as the same data set.
void write_as_table(const Dataset& dataset, const io::Path& file);

}  // namespace flashcaps::data
