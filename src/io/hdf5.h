#pragma once

#include "io/files.h"

namespace flashcaps::io {

// A folder in the cache with a .npy file for each data set of numbers or text in an HDF5 file. "train/x" becomes
// "train_x".
Path hdf5_as_npy_folder(const Path& path);

}  // namespace flashcaps::io
