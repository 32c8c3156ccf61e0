// The ways in which people keep images and labels. A reader gives nothing if the files are not of its layout, and
// throws if they are but something is wrong with them.
#pragma once

#include "data/catalog.h"

namespace flashcaps::data {

using Paths = std::vector<io::Path>;

// Recognises the layout of a file, a folder or an archive.
Catalog read_layout(const io::Path& path, const ReadOptions& options);

// The same, but a folder of images or a file of arrays may lack labels. Unless `strict`, so may one whose labels
// cannot be read.
Catalog read_layout_or_images(const io::Path& path, const ReadOptions& options, bool strict);

// What a layout throws when it finds images and no labels.
class MissingLabels : public Error {
 public:
  using Error::Error;
};

// CLASS/* or SPLIT/CLASS/*. `images` are all those under `root`, relative to it.
std::optional<Catalog> read_class_folders(const io::Path& root, const std::vector<std::string>& images,
                                          const ReadOptions& options);

// These two pick their own from a folder's files.
std::optional<Catalog> read_idx_files(const Paths& files, const ReadOptions& options);
std::optional<Catalog> read_cifar_binaries(const Paths& files);

// The array files of one folder, or of several that are named for their splits.
std::optional<Catalog> read_array_files(const std::vector<Paths>& folders, const ReadOptions& options);

Catalog read_tables(const Paths& tables, const ReadOptions& options);

// The images in an IDX or array file, or in a folder's .npy files that are named as images, with or without labels.
// None if it is none of these.
std::vector<ImageSource> unlabelled_arrays(const io::Path& file, const ReadOptions& options);

// For "train-images-idx3-ubyte.gz", the "train-" that its labels file shares, and which of the two it is.
struct IdxName {
  std::string prefix;
  bool is_images;
};
std::optional<IdxName> idx_name(const io::Path& file);

// .npy, .npz, .mat, or a pickle.
bool is_array_file(const io::Path& file);

}  // namespace flashcaps::data
