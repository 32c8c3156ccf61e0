// Obeys a reading of folders or tables, and makes no choice between readings.
#pragma once

#include "data/reader/data_files.h"

namespace flashcaps::data {

// Adds the images of the catalog's reading. A faulty row throws only after all the others have been added.
void read_files(DataFiles& files, const ReadOptions& options, Catalog& catalog);

}  // namespace flashcaps::data
