// The layouts that keep many images in one file. A reader gives nothing if the files are not of its layout, and throws
// if they are but something is wrong with them.
#pragma once

#include "data/layouts/layouts.h"

namespace flashcaps::data {

// These two pick their own from a folder's files.
std::optional<Catalog> read_idx_files(const Paths& files, const ReadOptions& options);
std::optional<Catalog> read_cifar_binaries(const Paths& files);

// The array files of one folder, or of several that are named for their splits.
std::optional<Catalog> read_array_files(const std::vector<Paths>& folders, const ReadOptions& options);

// For "train-images-idx3-ubyte.gz", the "train-" that its labels file shares, and which of the two it is.
struct IdxName {
  std::string prefix;
  bool is_images;
};
std::optional<IdxName> idx_name(const io::Path& file);

// .npy, .npz, .mat, HDF5, or a pickle.
bool is_array_file(const io::Path& file);

}  // namespace flashcaps::data
