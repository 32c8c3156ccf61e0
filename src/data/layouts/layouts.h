// The ways in which people keep images and labels. Each layout proposes how it would read the files under a folder, and
// recognise.cpp chooses among the proposals.
#pragma once

#include "data/catalog.h"
#include "io/listing.h"

namespace flashcaps::data {

using Paths = std::vector<io::Path>;

// Recognises the layout of a file, a folder or an archive. Throws if several are plausible.
Catalog read_layout(const io::Path& path, const ReadOptions& options);

// The same, but a folder of images or a file of arrays may lack labels. Unless `strict`, so may one whose labels
// cannot be read.
Catalog read_layout_or_images(const io::Path& path, const ReadOptions& options, bool strict);

// What a layout throws when it finds images and no labels.
class MissingLabels : public Error {
 public:
  using Error::Error;
};

// One way to read some of the files, or the reason why they cannot be read.
struct Proposal {
  std::string layout;     // As the setting calls it.
  io::Path path;          // Of what it reads.
  std::string name;       // For messages: "the folders in data/", "data/labels.csv".
  std::string setting;    // That chooses it, if the layout and the path do not.
  bool is_guess = false;  // Never taken unless the user chooses it.
  bool leads = false;     // By its name, it is the data's own list of labels, which comes before any folders.
  bool is_aside = false;  // By its name or its contents, it is no list of labels; so it is only mentioned.

  std::optional<Catalog> catalog;
  std::vector<std::string> files;  // Of each entry, from the inventory's root, if they are files; empty if missing.
  std::exception_ptr failure;      // Without a catalog.

  // Sets the catalog or the failure. `read` may fill in other fields.
  void attempt(const std::function<std::optional<Catalog>()>& read);
};
using Proposals = std::vector<Proposal>;

// CLASS/* or SPLIT/CLASS/*, perhaps within a wrapping folder or in several parts.
Proposals propose_folders(const io::Inventory& files, const ReadOptions& options);
Proposals propose_tables(const io::Inventory& files, const ReadOptions& options);
// Arrays, IDX and CIFAR files.
Proposals propose_arrays(const io::Inventory& files, const ReadOptions& options);

// For a file that the user names. Nothing if it is not of their kind.
Proposals propose_table_file(const io::Path& file, const ReadOptions& options);
Proposals propose_array_file(const io::Path& file, const ReadOptions& options);

// The images in an IDX or array file, or in a folder's .npy files that are named as images, with or without labels.
// None if it is none of these.
std::vector<ImageSource> unlabelled_arrays(const io::Path& file, const ReadOptions& options);

}  // namespace flashcaps::data
